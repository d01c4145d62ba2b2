"""Which GPUs torch can use, and how tensors reach one without making the host wait."""

import re
import warnings
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from molmill.errors import MolmillError
from molmill.gpus import DeviceChoice, installed_gpus

T = TypeVar("T")

CPU = torch.device("cpu")
_CURE = 'see "GPUs" in docs/cluster.md for the build of torch to install, or use --device cpu'


class Gpu(NamedTuple):
    """A GPU that torch can use."""

    number: int  # among those that this process sees
    uuid: str  # which is the same in every process
    name: str

    @property
    def device(self) -> torch.device:
        """Its torch device."""
        return torch.device("cuda", self.number)


def find_gpus(choice: DeviceChoice) -> tuple[list[Gpu], str]:
    """List the GPUs that this process may use, without claiming any.

    If `choice` is cuda and there are none, raise with the reason. If it is auto and the machine has a GPU that torch
    cannot use, also return a remark that says so.
    """
    if choice == "cpu":
        return [], ""
    gpus, obstacle = _usable_gpus()
    if gpus:
        return gpus, ""
    if choice == "cuda":
        raise MolmillError(f"a GPU was asked for, but {obstacle}; {_CURE}")
    return [], f"the GPU is not used, since {obstacle}" if installed_gpus() else ""


def choose_device(choice: DeviceChoice) -> torch.device:
    """Return the device of a process that works alone, with a warning if a GPU has to stay unused."""
    gpus, remark = find_gpus(choice)
    if remark:
        warnings.warn(remark, stacklevel=3)
    return gpus[0].device if gpus else CPU


def _usable_gpus() -> tuple[list[Gpu], str]:
    """Return the GPUs that torch can run on, and what stands in the way if there are none."""
    build = f"torch {torch.__version__}"
    if not torch.backends.cuda.is_built():
        return [], f"{build} is a build without CUDA"
    with warnings.catch_warnings(action="ignore"):  # torch warns of what is reported here
        try:
            torch.cuda.init()
        except RuntimeError as error:
            installed = installed_gpus()
            if not installed:
                return [], "no NVIDIA GPU is visible to this process"
            return [], f"{build} cannot start CUDA with driver {installed[0].driver} ({str(error).splitlines()[0]})"
        found = [torch.cuda.get_device_properties(number) for number in range(torch.cuda.device_count())]

    gpus = [Gpu(number, str(own.uuid), own.name) for number, own in enumerate(found) if _has_kernels(own)]
    first = found[0]
    return gpus, f"{build} has no kernels for the {first.name}, whose architecture is sm_{first.major}{first.minor}"


def _has_kernels(properties: Any) -> bool:
    """Machine code runs on later GPUs of its own generation, and the driver compiles PTX for any later GPU."""
    own = properties.major, properties.minor
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list())):
        if (int(major), int(minor)) <= own and (kind == "compute" or int(major) == properties.major):
            return True
    return False


def upload(value: T, device: torch.device) -> T:
    """Copy a tensor, or the tensors in a dataclass, tuple or dict, to a device. The host goes on meanwhile."""
    if device.type == "cpu":
        return value
    with torch.cuda.device(device):  # or pinning would open a context on GPU 0, which may be another rank's
        return map_tensors(lambda tensor: pinned(tensor).to(device, non_blocking=True), value)


def pinned(tensor: Tensor) -> Tensor:
    """Return a host tensor in page-locked memory. A copy from any other memory waits for the GPU's queue to empty."""
    return tensor.pin_memory() if tensor.device.type == "cpu" else tensor


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Apply a function to every tensor in nested dataclasses, tuples and dicts, and keep their shape."""
    if is_dataclass(value) and not isinstance(value, type):
        parts = {field.name: getattr(value, field.name) for field in fields(value)}
        return replace(value, **map_tensors(function, parts))
    if isinstance(value, dict):
        return {name: map_tensors(function, part) for name, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map_tensors(function, part) for part in value)
    return function(value)
