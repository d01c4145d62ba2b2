"""Recording a function's work on a GPU once, as a CUDA graph, and replaying it for other inputs of the same shapes.

A training step is about a thousand small kernels. Python takes several times longer to launch them one by one than the
GPU takes to run them, and a replay launches them all at once.
"""

import gc
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from molmill.training.devices import map_tensors, pinned, upload

R = TypeVar("R")
_Key = tuple[str, tuple[torch.Size, ...]]  # a function's name, and the shapes of its tensors

SIZES_PER_DOUBLING = 4  # that `padded_size` rounds to. More waste less work, and need more recordings.


def padded_size(size: int) -> int:
    """Round a size up to one of a few, so that batches of about the same size can share a recording."""
    step = max(1, (1 << size.bit_length()) // (2 * SIZES_PER_DOUBLING))
    return -(-size // step) * step


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]  # the memory that its kernels read their inputs from
    result: Any  # and the memory that they write


class Recordings:
    """Runs functions of tensors on a GPU, each from a recording whenever it has met the same shapes before.

    Only the GPU's work is replayed. So all that varies between calls must be in the tensors that a function is given,
    and it may not read a value back. A result is overwritten by a later call.

    Its owner must be in no reference cycle, so that all the recordings go as soon as it does. Destroying one frees the
    scratch memory of cuBLAS, which any other recording of the process would go on using.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._met: set[_Key] = set()
        self._recordings: dict[_Key, _Recording] = {}
        self._memory = torch.cuda.graph_pool_handle()  # which the recordings share, as only one runs at a time

    def run(self, function: Callable[..., R], *arguments: Any) -> R:
        """Call a function on tensors from the host or the GPU, which may lie in dataclasses, tuples and dicts."""
        tensors = _tensors_in(arguments)
        key = function.__qualname__, tuple(tensor.shape for tensor in tensors)
        if key not in self._met:
            # CUDA's libraries set themselves up for new shapes, and they cannot do that during a recording.
            self._met.add(key)
            return function(*upload(arguments, self._device))

        if key not in self._recordings:
            self._recordings[key] = self._record(function, arguments)
        recording = self._recordings[key]
        for place, tensor in zip(recording.inputs, tensors, strict=True):
            place.copy_(pinned(tensor), non_blocking=True)
        recording.graph.replay()
        return recording.result

    def _record(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> _Recording:
        inputs = map_tensors(torch.clone, upload(arguments, self._device))
        graph = torch.cuda.CUDAGraph()
        gc.collect()  # what is left of earlier calls belongs to another stream, and would spoil the recording
        # Other threads, such as NCCL's watchdog, may go on calling CUDA meanwhile.
        with torch.cuda.graph(graph, pool=self._memory, capture_error_mode="thread_local"):
            result = function(*inputs)
        return _Recording(graph, _tensors_in(inputs), result)


def _tensors_in(value: Any) -> list[Tensor]:
    tensors: list[Tensor] = []
    map_tensors(tensors.append, value)
    return tensors
