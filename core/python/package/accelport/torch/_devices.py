"""From accelport's devices to torch's."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeAlias

import torch

from accelport import Binding, Device, Host, Plugin, Selection, UnsupportedError

AnyDevice: TypeAlias = Device | torch.device | str


def select(
    backend: str | None = None,
    devices: str | int | Sequence[int] | None = None,
    *,
    host: Host | None = None,
) -> Selection:
    """`accelport.select`, among the backends that this torch build can drive."""
    host = host or Host()
    return host.select(backend, devices, among=_drivable(host))


def rank(
    backend: str | None = None,
    devices: str | int | Sequence[int] | None = None,
    *,
    host: Host | None = None,
) -> Binding:
    """`accelport.rank`, among the backends that this torch build can drive."""
    host = host or Host()
    return host.rank(backend, devices, among=_drivable(host))


def _drivable(host: Host) -> list[str]:
    plugins = [plugin for plugin in host.plugins() if plugin.status != "shadowed"]
    beyond_torch = {p.name for p in plugins if p.status == "active" and not _can_drive(p)}
    # A backend that has no working plugin stays in, so that its entry says what is wrong.
    return sorted({p.name for p in plugins if p.name.isidentifier()} - beyond_torch)


def _can_drive(plugin: Plugin) -> bool:
    match plugin.torch_device:
        case _ if plugin.simulated:
            return True
        case None:
            return False
        case "cuda" if plugin.name == "cuda":
            return torch.version.cuda is not None
        case "mps":
            return bool(torch.backends.mps.is_built())
        case "xpu":
            return bool(torch.xpu._is_compiled())
        case "xla":
            return "torch_xla" in sys.modules
        case kind:
            # A vendor's package adds its module to torch when it is imported.
            return hasattr(torch, kind)


def torch_device(device: AnyDevice) -> torch.device:
    """The `torch.device` to compute on. For a mock, that is the CPU."""
    if not isinstance(device, Device):
        return torch.device(device)
    if device.simulated or device.torch_device == "cpu":
        return torch.device("cpu")
    if device.torch_device is None:
        raise UnsupportedError(f"PyTorch has no device type for {device.backend}")
    return torch.device(device.torch_device, device.index)


def collective(device: Device) -> str:
    """The backend to give `torch.distributed.init_process_group`."""
    if device.simulated:
        return "gloo"
    if device.collective is None:
        raise UnsupportedError(f"{device.backend} has no collective library")
    return device.collective


@contextmanager
def default_device(device: AnyDevice | None = None) -> Iterator[torch.device]:
    """Makes new tensors on `device`, by default the first that `select` chooses.

    It is a context manager, and a decorator: `@default_device()`.
    """
    target = torch_device(select().devices[0] if device is None else device)
    with ExitStack() as stack:
        stack.enter_context(target)
        if target.type not in ("cpu", "meta", "mps") and target.index is not None:
            stack.enter_context(torch.get_device_module(target).device(target.index))
        yield target
