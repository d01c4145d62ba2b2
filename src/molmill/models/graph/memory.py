"""How much of a GPU's memory the network needs, so that a fit which cannot run is refused before it starts.

The formulas are upper bounds, which a test holds against what torch allocates.
"""

import torch

from molmill.display import size
from molmill.errors import MolmillError
from molmill.models.graph.messages import FILTERS, SLICE_PAIRS
from molmill.models.graph.weights import Shape

FLOAT_BYTES = 4
PAIR_BYTES = 68  # of a pair's atoms, spline weights and harmonics


def training_bytes(shape: Shape, atoms: int, pairs: int) -> int:
    """Return the most memory that the gradients of one batch take."""
    vectors, tensors = shape.channels
    components, channels = 3 * vectors + 5 * tensors, vectors + tensors
    # What autograd keeps in each round. One more round stands for the gradients that are on their way.
    per_atom = 6 * components + 8 * channels + 6 * shape.scalars + 2 * shape.hidden
    per_pair = 3 * components + (FILTERS + 11) * channels
    # If there are several slices, only one of them is held at a time, for one round.
    rounds_of_pairs = shape.rounds + 1 if pairs <= SLICE_PAIRS else 2
    floats = (shape.rounds + 1) * atoms * per_atom + rounds_of_pairs * min(pairs, SLICE_PAIRS) * per_pair
    return FLOAT_BYTES * floats + PAIR_BYTES * pairs


def check_room(device: torch.device, shape: Shape, atoms: int, pairs: int) -> None:
    """Raise if a GPU has too little free memory to train on a batch of this size."""
    free, _ = torch.cuda.mem_get_info(device)
    free += torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    # Smaller batches are replayed from recordings, which keep the memory of a whole slice for themselves.
    needed = training_bytes(shape, atoms, pairs) + training_bytes(shape, 0, SLICE_PAIRS)
    if needed > free:
        raise MolmillError(
            f"a batch of {atoms:,} atoms needs up to {size(needed)} on the GPU, which has {size(free)} free; "
            "use --device cpu or a lower effort, or leave out the largest structures"
        )
