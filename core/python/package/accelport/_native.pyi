"""The extension module. Use these classes through `accelport`."""

import builtins
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, final

from typing_extensions import Buffer as _Bytes
from typing_extensions import Self

_Path: TypeAlias = str | PathLike[str]
_Size: TypeAlias = int | str

__version__: str

def parse_size(size: _Size) -> int:
    """Reads a size such as `24GiB` as bytes."""

def current_device() -> Device | None:
    """The device of the innermost `Session.enter` on this thread."""

@final
class Host:
    """The priority files, with `config` last; the variables; then `settings`, by dotted key."""

    def __new__(
        cls, config: _Path | None = None, settings: dict[str, Any] | None = None
    ) -> Self: ...
    def select(
        self,
        backend: str | None = None,
        devices: str | int | Sequence[int] | None = None,
        *,
        among: Sequence[str] | None = None,
    ) -> Selection:
        """Tries the chain in order, up to the first backend that is usable.

        A `backend` that is named never falls back. `devices` is a spec, a count or a list of
        indices. Either is the config's if it is None. `among` names the backends that the caller
        can drive.
        """
    def rank(
        self,
        backend: str | None = None,
        devices: str | int | Sequence[int] | None = None,
        *,
        among: Sequence[str] | None = None,
    ) -> Binding:
        """This process's device and CPUs, among the devices that `select` would choose."""
    def list(self) -> builtins.list[ChainEntry]:
        """Probes every backend."""
    def probe(self, backend: str) -> ChainEntry:
        """Probes one backend."""
    def plugins(self) -> builtins.list[Plugin]:
        """Every plugin that was found. None of their code runs."""
    def classify_oom(
        self, text: str
    ) -> tuple[Literal["device", "host", "probable", "none"], str | None]:
        """The class of an error's text, and the evidence."""
    @staticmethod
    def _classify_oom_plainly(text: str) -> str: ...

@final
class Selection:
    """A backend and its chosen devices. Unpickling probes for them again, by backend and id."""

    backend: str
    simulated: bool
    devices: list[Device]
    chain: list[ChainEntry]

@final
class Binding:
    """A rank's device, its CPUs, and how many compute threads it should run."""

    launcher: str
    rank: int
    local_rank: int
    world_size: int
    local_world_size: int | None
    device: Device
    cpus: list[int]
    threads: int
    def apply(self) -> None:
        """Pins every thread of this process to its CPUs."""

@final
class ChainEntry:
    """One backend's outcome. A pickled one, or one on an exception, has no devices."""

    backend: str
    outcome: str
    reason: str
    simulated: bool
    isolation: Literal["process", "none"] | None
    devices: list[Device]

@final
class Plugin:
    """A plugin file, or a built-in, whose `path` is None."""

    name: str
    version: str | None
    path: PathLike[str] | None
    status: str
    reason: str
    simulated: bool
    torch_device: str | None

@final
class Device:
    """A device as it was probed. What its backend doesn't know is None, or an empty list."""

    backend: str
    simulated: bool
    index: int
    id: str
    name: str
    kind: str
    health: str
    health_reason: str | None
    architecture: str | None
    memory_total_bytes: int | None
    unified_memory: bool | None
    precisions: list[str]
    pci_address: str | None
    nearby_cpus: list[int]
    torch_device: str | None
    collective: str | None
    def get(self, key: str) -> Any:
        """Any property, a vendor's own included, or None."""
    def stats(self) -> dict[str, Any]:
        """Reads its statistics. That needs no setup."""
    def setup(self) -> Session:
        """Makes it ready for work."""

@final
class Session:
    """One setup of a device. As a context manager, it tears down on exit."""

    device: Device
    def enter(self) -> Current:
        """Makes the device this thread's current one, until the result is left."""
    def pool(self) -> Pool: ...
    def synchronize(self) -> None: ...
    def teardown(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class Current:
    """Keeps a device current on one thread. As a context manager, it leaves on exit."""

    def leave(self) -> None: ...
    def __enter__(self) -> Device: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class Pool:
    """A caching pool. It counts only its own allocations."""

    live_bytes: int
    reserved_bytes: int
    def allocate(self, size: _Size) -> Buffer: ...
    def reserve(self, size: _Size) -> None:
        """Takes memory from the device until the pool holds this much."""
    def trim(self) -> int:
        """Gives cached memory back, and returns how many bytes that was."""
    def set_limit(self, size: _Size | None) -> None: ...
    def take_peak_bytes(self) -> int:
        """The peak of live bytes since the last call."""
    def peak_scope(self) -> PeakScope: ...

@final
class Buffer:
    """Device memory, freed with this object. Keep it until work queued on it is done."""

    address: int | None
    def write(self, data: _Bytes, offset: int = 0) -> None: ...
    def read(self, offset: int = 0, size: int | None = None) -> bytes: ...
    def copy_from(
        self, source: Buffer, offset: int = 0, source_offset: int = 0, size: int | None = None
    ) -> None: ...
    def __len__(self) -> int: ...

@final
class PeakScope:
    """A pool's peak from when this was made. As a context manager, it stops on exit."""

    peak_bytes: int
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class Graph:
    """The ops of a step and the tensors that they use."""

    dims: list[str]
    @staticmethod
    def load(path: _Path) -> Graph:
        """Reads a graph file or an ONNX model."""
    @staticmethod
    def from_json(text: str) -> Graph: ...
    def save(self, path: _Path) -> None: ...
    def plan(self, batch: int | None = None, dims: Mapping[str, int] | None = None) -> Plan: ...
    def max_batch(self, memory: _Size, dims: Mapping[str, int] | None = None) -> int:
        """The largest batch whose reserved bytes fit, or 0."""

@final
class Plan:
    """How much memory a graph needs. `reserved_bytes` decides whether it fits."""

    batch: int | None
    persistent_bytes: int
    temporary_bytes: int
    peak_bytes: int
    reserved_bytes: int
    exact: bool
    inexact: list[str]
    omits: list[str]
    peak_op: tuple[int, str]
    largest_tensors: list[tuple[str, int]]

@final
class BatchSearch:
    """Finds the largest batch by trial. It answers only with a size that passed."""

    best: int | None
    def __new__(cls, near: int | None = None, up_to: int | None = None) -> Self: ...
    def next_size(self) -> int | None: ...
    def report(self, passed: bool) -> None: ...
    def run(
        self, trial: Callable[[int], bool], agree: Callable[[int], int] | None = None
    ) -> int | None:
        """Drives the search. `agree` returns the least of the numbers that the ranks give it."""
