"""Stands in for `nvidia-smi --query-gpu=FIELDS --format=csv,noheader,nounits`."""

import sys

import pynvml as nvml

FIELDS = {
    "uuid": nvml.nvmlDeviceGetUUID,
    "name": nvml.nvmlDeviceGetName,
    "pci.bus_id": lambda gpu: nvml.nvmlDeviceGetPciInfo(gpu).busId,
    "memory.total": lambda gpu: nvml.nvmlDeviceGetMemoryInfo(gpu).total >> 20,
    "memory.free": lambda gpu: nvml.nvmlDeviceGetMemoryInfo(gpu).free >> 20,
    "temperature.gpu": lambda gpu: nvml.nvmlDeviceGetTemperature(gpu, 0),
    "enforced.power.limit": lambda gpu: nvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000,
}

nvml.nvmlInit()
for gpu in map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount())):
    print(*(FIELDS[field](gpu) for field in sys.argv[1].split("=")[1].split(",")), sep=", ")
