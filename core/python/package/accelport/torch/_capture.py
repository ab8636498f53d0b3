"""A training step as a graph, from which any batch size or budget is answered at once."""

import copy
import gc
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_map_only

from accelport import Graph
from accelport.torch._devices import AnyDevice, torch_device
from accelport.torch._recorder import Recorder, Trace

Model = TypeVar("Model", bound=torch.nn.Module)
Batch = TypeVar("Batch")

# Sizes are fitted at the first two and checked at the third. A batch of 1 takes other code paths.
_BATCHES = (2, 3, 7)
# The first step has no optimizer state yet.
_STEPS = 2


def capture(
    model: Model,
    optimizer: torch.optim.Optimizer | None,
    make_batch: Callable[[int], Batch],
    loss_of: Callable[[Model, Batch], torch.Tensor],
    *,
    real: bool = False,
    device: AnyDevice | None = None,
) -> Graph:
    """Records forward, backward and the optimizer's step, with no real memory.

    `make_batch(n)` returns a batch of n samples, and `loss_of(model, batch)` a scalar loss. Both
    run on a copy of the model, so the model and the optimizer are left as they were. With `real`,
    that copy has real tensors, for code that can't run on fake ones.

    The graph holds for one device and torch version: `device`, by default the model's, or the CPU
    for a model on `meta`.
    """
    if device is None:
        device = next((p.device for p in model.parameters() if not p.is_meta), "cpu")
    target = torch_device(device)
    with _undisturbed(target):
        traces = [
            _trace(model, optimizer, partial(make_batch, n), loss_of, target, real)
            for n in _BATCHES
        ]
    return Graph.from_json(json.dumps(_document(traces, target)))


@contextmanager
def _undisturbed(device: torch.device) -> Iterator[None]:
    """Keeps the caller's random state, and keeps the collector from releasing tensors at random."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        generators = [] if device.type == "cpu" else [device]
        with torch.random.fork_rng(generators, device_type=device.type), torch.enable_grad():
            yield
    finally:
        if was_collecting:
            gc.enable()


def _trace(
    model: Model,
    optimizer: torch.optim.Optimizer | None,
    make_batch: Callable[[], Batch],
    loss_of: Callable[[Model, Batch], torch.Tensor],
    device: torch.device,
    real: bool,
) -> Trace:
    fakes = None if real else FakeTensorMode(allow_non_fake_inputs=True)
    originals = _resident_tensors(model, optimizer)
    doubles = {id(tensor): _double(tensor, device, fakes) for tensor in originals.values()}
    model, optimizer = copy.deepcopy((model, optimizer), dict(doubles))

    def placed(tensor: torch.Tensor) -> torch.Tensor:
        return torch.zeros_like(tensor, device=device) if tensor.is_meta else tensor.to(device)

    recorder = Recorder(device, fakes)
    recorder.adopt("weights", {name: doubles[id(tensor)] for name, tensor in originals.items()})
    with recorder:
        for _ in range(_STEPS):
            batch = tree_map_only(torch.Tensor, placed, make_batch())
            loss_of(model, batch).backward()
            if optimizer is not None:
                optimizer.step()
            (optimizer or model).zero_grad(set_to_none=True)
            del batch
    return recorder.finish()


def _resident_tensors(
    model: torch.nn.Module, optimizer: torch.optim.Optimizer | None
) -> dict[str, torch.Tensor]:
    tensors: dict[str, torch.Tensor] = dict([*model.named_parameters(), *model.named_buffers()])
    for name, module in model.named_modules():
        loose = {key: it for key, it in vars(module).items() if isinstance(it, torch.Tensor)}
        tensors |= {f"{name}.{key}": tensor for key, tensor in loose.items()}
    for place, state in enumerate(optimizer.state.values() if optimizer else ()):
        held = {key: it for key, it in state.items() if isinstance(it, torch.Tensor)}
        tensors |= {f"optimizer.{place}.{key}": tensor for key, tensor in held.items()}
    return tensors


def _double(
    tensor: torch.Tensor, device: torch.device, fakes: FakeTensorMode | None
) -> torch.Tensor:
    """A stand-in. Counters and tables of indices keep their values, since code reads those."""
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    is_read = not is_parameter and (tensor.dim() == 0 or not tensor.is_floating_point())
    if fakes is not None and not is_read:
        with fakes:
            double = torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device
            )
    elif tensor.is_meta:
        double = torch.zeros_like(tensor, device=device)
    else:
        # An optimizer's step counter stays on the CPU, wherever the weights are.
        double = tensor.detach().to(tensor.device if tensor.dim() == 0 else device, copy=True)
    return torch.nn.Parameter(double, tensor.requires_grad) if is_parameter else double


def _document(traces: list[Trace], device: torch.device) -> dict[str, Any]:
    last = traces[-1]
    doubts = set().union(*(trace.doubts for trace in traces))
    if device.type != "cpu":
        doubts.add(f"capture is checked against measured peaks on cpu, not on {device.type}")
    released = {number for op in last.ops for number in op.release}
    if all(trace.names == last.names for trace in traces):
        fits = [_fit(*sizes) for sizes in zip(*(trace.sizes for trace in traces), strict=True)]
        if crooked := [name for name, fit in zip(last.names, fits, strict=True) if not fit[2]]:
            doubts.add(f"{len(crooked)} sizes are not affine in the batch, first {crooked[0]}")
    else:
        doubts.add("the ops that run depend on the batch size or on chance")
        fits = [
            (0, -(-size // _BATCHES[-1]), False) if number in released else (size, 0, True)
            for number, size in enumerate(last.sizes)
        ]
    return {
        "format": 1,
        "metadata": {"device": device.type, "torch": torch.__version__},
        "inexact": sorted(doubts),
        "omits": [f"scratch space in kernels (traced on {device.type}, torch {torch.__version__})"],
        "tensors": [
            {
                "name": name,
                "bytes": {"base": base, "per_batch": step},
                "persistent": number not in released,
            }
            for number, (name, (base, step, _)) in enumerate(zip(last.names, fits, strict=True))
        ],
        "ops": [
            {
                "name": op.name,
                "outputs": [last.names[number] for number in op.outputs],
                "release": [last.names[number] for number in op.release],
            }
            for op in last.ops
        ],
    }


def _fit(first: int, second: int, third: int) -> tuple[int, int, bool]:
    """A size's base and bytes per sample, and whether they hold at all three batches."""
    step = (second - first) // (_BATCHES[1] - _BATCHES[0])
    base = first - step * _BATCHES[0]
    if min(base, step) >= 0 and base + step * _BATCHES[2] == third:
        return base, step, True
    return 0, -(-third // _BATCHES[2]), False
