"""A pretend CUDA device, so that the GPU's code paths run on any machine. It says nothing of a real GPU's speed.

A tensor "on a GPU" is a CPU tensor with a mark. The pretence enforces what CUDA enforces: no operation mixes devices,
and no such tensor becomes a numpy array. It counts the calls at which the host would wait for a real GPU. A CUDA graph
is a list of the operations that ran during its recording, so a Python number is frozen into it as it really is.
"""

import contextlib
import threading
from types import SimpleNamespace
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
READS_A_VALUE = {"item", "tolist", "nonzero", "unique", "__bool__", "__float__", "__int__", "__index__"}


def place_of(tensor):
    return getattr(tensor, "pretend_device", CPU)


def as_device(device):
    device = torch.device(device)
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else device


def marked(result, device):
    for leaf in tree_leaves(tuple(result) if isinstance(result, tuple) else result):
        if isinstance(leaf, torch.Tensor):
            leaf.pretend_device = device
    return result


class PretendCuda(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = self.operations = self.replays = 0
        self.is_recording = False

    def wait(self):
        assert not self.is_recording, "a recording cannot wait for the device"
        self.waits += 1

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), getattr(function, "__name__", "")
        if name == "__get__" and function.__self__ is torch.Tensor.device:
            return place_of(arguments[0])
        if name == "pin_memory":
            result = arguments[0].clone()
            result.is_pretend_pinned = True
            return result
        if name == "cpu" or (name == "to" and isinstance(arguments[-1], str | torch.device)):
            source, device = arguments[0], CPU if name == "cpu" else as_device(arguments[-1])
            self.transfer(source, device, options)
            return source if device == place_of(source) else marked(source.clone(), device)
        if name == "copy_":
            self.transfer(arguments[1], place_of(arguments[0]), options)
            return function(*arguments, **options)

        device = self.common_device(name, arguments, options)
        if options.get("device") is not None:
            device, options["device"] = as_device(options["device"]), CPU
        if device == CPU:
            return function(*arguments, **options)

        if name in ("numpy", "__array__"):
            raise TypeError("a tensor on a GPU cannot become a numpy array")
        is_masked = name == "__getitem__" and any(getattr(i, "dtype", None) == torch.bool for i in arguments[1:])
        if name in READS_A_VALUE or name in ("tensor", "new_tensor") or is_masked:
            self.wait()
        self.operations += 1
        return marked(function(*arguments, **options), device)

    def transfer(self, source, device, options):
        is_queued = options.get("non_blocking") and getattr(source, "is_pretend_pinned", False)
        if place_of(source) != device and not is_queued:
            self.wait()

    @staticmethod
    def common_device(name, arguments, options):
        """A CPU tensor of one number may go with any device."""
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
        devices = {place_of(tensor) for tensor in tensors if tensor.dim() or place_of(tensor) != CPU}
        if len(devices) > 1:
            raise RuntimeError(f"{name}: expected all tensors to be on the same device, but found {devices}")
        return devices.pop() if devices else CPU


class Recording(TorchDispatchMode):
    """Stands for torch.cuda.CUDAGraph. Unlike the real one it works while it records, so it skips its first replay."""

    def __init__(self, pretence):
        super().__init__()
        self.pretence, self.calls, self.is_fresh = pretence, [], True

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        if not operation.is_view:
            self.calls.append((operation, arguments, options or {}, result))
        return result

    def replay(self):
        self.pretence.replays += 1
        with torch.no_grad(), torch._C.DisableTorchFunction():
            for operation, arguments, options, result in () if self.is_fresh else self.calls:
                again = operation(*arguments, **options)
                for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                    if isinstance(old, torch.Tensor) and old is not new:
                        old.copy_(new)
        self.is_fresh = False


@contextlib.contextmanager
def pretend_gpus(count=1, architecture=(7, 5), free_bytes=1 << 34):
    """The default architecture has no bf16, so that results can be compared closely with the CPU's."""
    pretence = PretendCuda()

    def properties(number):
        return SimpleNamespace(name="Pretend", uuid=f"uuid-{number}", major=architecture[0], minor=architecture[1])

    @contextlib.contextmanager
    def recorded(graph, **options):
        with graph, mock.patch.object(pretence, "is_recording", True):
            yield

    def run_thread(thread, run=threading.Thread.run):
        with pretence:  # torch's modes belong to one thread
            run(thread)

    cuda = mock.patch.multiple(
        torch.cuda,
        init=lambda: None,
        device_count=lambda: count,
        set_device=lambda device: None,
        device=contextlib.nullcontext,
        get_arch_list=lambda: ["sm_75", "sm_80", "sm_90", "compute_120"],
        get_device_properties=properties,
        get_device_capability=lambda device: architecture,
        mem_get_info=lambda device: (free_bytes, free_bytes),
        graph_pool_handle=lambda: None,
        CUDAGraph=lambda: Recording(pretence),
        graph=recorded,
    )
    autocast = mock.patch("torch.autocast", lambda _, *rest, real=torch.autocast, **named: real("cpu", *rest, **named))
    is_built = mock.patch("torch.backends.cuda.is_built", lambda: True)
    with cuda, autocast, is_built, mock.patch.object(threading.Thread, "run", run_thread), pretence:
        yield pretence
