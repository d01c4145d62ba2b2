"""Recording a function's work on a GPU once, as a CUDA graph, and replaying it for other inputs of the same shapes.

A training step is about a thousand small kernels. Python takes several times longer to launch them one by one than the
GPU takes to run them, and a replay launches them all at once.
"""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from molmill.training.devices import map_tensors, pinned, upload

R = TypeVar("R")

SIZES_PER_DOUBLING = 4  # that `padded_size` rounds to. More waste less work, and need more recordings.


def padded_size(size: int) -> int:
    """Round a size up to one of a few, so that batches of about the same size can share a recording."""
    step = max(1, (1 << size.bit_length()) // (2 * SIZES_PER_DOUBLING))
    return -(-size // step) * step


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]  # the memory that its kernels read their inputs from
    result: Any  # and the memory that they write


class Replayed(Generic[R]):
    """A function of tensors that runs on a GPU, from a recording whenever it has met the same shapes before.

    Only the GPU's work is replayed. So all that varies between calls must be in the tensors that the function is given,
    and it may not read a value back. A result is overwritten by the next call.
    """

    def __init__(self, function: Callable[..., R], device: torch.device) -> None:
        self._function, self._device = function, device
        self._met: set[tuple[torch.Size, ...]] = set()
        self._recordings: dict[tuple[torch.Size, ...], _Recording] = {}
        self._memory = torch.cuda.graph_pool_handle()  # which the recordings share, as only one runs at a time

    def __call__(self, *arguments: Any) -> R:
        """Take tensors on the host or on the GPU, which may lie in dataclasses, tuples and dicts."""
        tensors = _tensors_in(arguments)
        shapes = tuple(tensor.shape for tensor in tensors)
        if shapes not in self._met:
            # CUDA's libraries set themselves up for new shapes, and they cannot do that during a recording.
            self._met.add(shapes)
            return self._function(*upload(arguments, self._device))

        if shapes not in self._recordings:
            self._recordings[shapes] = self._record(arguments)
        recording = self._recordings[shapes]
        for place, tensor in zip(recording.inputs, tensors, strict=True):
            place.copy_(pinned(tensor), non_blocking=True)
        recording.graph.replay()
        return recording.result

    def _record(self, arguments: tuple[Any, ...]) -> _Recording:
        inputs = map_tensors(torch.clone, upload(arguments, self._device))
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as NCCL's watchdog, may go on calling CUDA meanwhile.
        with torch.cuda.graph(graph, pool=self._memory, capture_error_mode="thread_local"):
            result = self._function(*inputs)
        return _Recording(graph, _tensors_in(inputs), result)


def _tensors_in(value: Any) -> list[Tensor]:
    tensors: list[Tensor] = []
    map_tensors(tensors.append, value)
    return tensors
