"""Data-parallel training, with each rank on its own device and CPUs.

torchrun --nproc-per-node 2 train_distributed.py
"""

import json
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import accelport.torch

binding = accelport.torch.rank()
binding.apply()
torch.set_num_threads(binding.threads)
device = binding.device

with device.setup() as session, session.enter(), accelport.torch.default_device(device):
    dist.init_process_group(accelport.torch.collective(device))

    # This stands for a step's memory. On a mock it runs out, as torch's would on a GPU.
    @accelport.torch.largest_batch(up_to=256)
    def reserve(batch_size: int) -> None:
        session.pool().allocate(batch_size * (2 << 20))

    batch_size = reserve()
    torch.manual_seed(binding.rank)
    model = DistributedDataParallel(torch.nn.Linear(16, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(30):
        inputs = torch.randn(batch_size, 16)
        loss = (model(inputs) - inputs.sum(dim=1, keepdim=True)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    result = {"rank": binding.rank, "device": device.id, "batch": batch_size, "loss": loss.item()}
    sys.stdout.write(json.dumps({**result, "weights": model.module.weight.tolist()}) + "\n")
    dist.destroy_process_group()
