"""The groups of structures that a split must not divide, because testing one after training on another would leak.

Structures are related if they are the same molecule or crystal, copies, or near-identical frames. A set of related
structures is one group. If it is too large a share of the data to be tested whole, as a single trajectory is, it is
cut into blocks of neighbouring frames, and the frames on the two sides of a cut are noted as near each other.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree, reverse_cuthill_mckee
from scipy.spatial import KDTree

from molmill.descriptors.bonds import bond_keys
from molmill.descriptors.hashing import scrambled
from molmill.structures import Structures
from molmill.training import similarity
from molmill.training.similarity import difference
from molmill.training.splits import Order

LARGE_SHARE, LARGE_COUNT = 0.2, 20  # related structures are cut into blocks above both, and above the test set's share
MAX_BLOCKS, SHORTEST_BLOCK = 50, 10  # for frames that soon lose their likeness
LARGEST_BLOCK = 0.1  # as a share of the frames
COPY_TOLERANCE = 3e-4  # Å, in each of the shape invariants
# Frames out of order are told by the distance to the nearest ones, as a share of that to the sixteenth. Independent
# structures have about 0.7.
NEIGHBOURS = 16
LINK_RATIO = 0.3  # below this share, two frames are linked
SHUFFLED_RUN_RATIO = 0.5  # if most frames are below this share, they are one run
MAX_LINKS = 4  # the most that a frame gets: enough to join a run
_NO_PAIRS = np.empty((2, 0), np.int64)


@dataclass(frozen=True)
class Traits:
    """The numbers by which structures are compared to find related ones.

    Each array has a row for each structure. They are computed shard by shard, and then joined.
    """

    graphs: np.ndarray  # these four are those of `BondKeys`
    skeletons: np.ndarray
    hydrogens: np.ndarray
    crystals: np.ndarray
    formulas: np.ndarray  # and these five those of `similarity`
    atom_orders: np.ndarray
    distances: np.ndarray
    invariants: np.ndarray
    condensed: np.ndarray
    periodic: np.ndarray
    lone_atoms: np.ndarray

    @classmethod
    def of(cls, structures: Structures) -> "Traits":
        """Compute the traits of a batch, which need nothing from any other batch."""
        return cls(
            **bond_keys(structures)._asdict(),
            formulas=similarity.formula_keys(structures),
            atom_orders=similarity.atom_order_keys(structures),
            distances=similarity.pair_distances(structures),
            invariants=similarity.shape_invariants(structures),
            condensed=similarity.are_condensed(structures),
            periodic=structures.periodic,
            lone_atoms=structures.free_atoms,
        )

    @classmethod
    def concatenate(cls, parts: list["Traits"]) -> "Traits":
        """Join the traits of several batches end to end."""
        names = [field.name for field in fields(cls)]
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})


class Grouping(NamedTuple):
    """The groups of related structures in a data set, in a seeded order, with counts for the report."""

    order: Order
    relatives: np.ndarray  # (structures,) a label that is shared by those that are related and not cut apart
    in_runs: int  # structures that are near-identical to another frame
    blocks: int  # into which large sets were cut


def find_groups(traits: Traits, rule: str, seed: int, tested: float) -> Grouping:
    """Group the related structures, and put the groups in an order that follows from `seed`.

    `rule` says which molecules count as the same: "bonds" for equal bond graphs, or "skeleton" for their tautomers,
    ions and supercells too. `tested` is a test set's share of the data, which bounds the size of a block.
    """
    count = len(traits.graphs)
    steps = similarity.steps_of_runs(traits.atom_orders, traits.distances, traits.condensed)
    shuffled = _shuffled_frames(traits, np.isin(np.arange(count), steps))
    steps = np.hstack([steps, similarity.repeated_frames(traits.atom_orders, traits.distances)])
    copies = _copies(traits)
    related = _components(count, steps, shuffled, copies, *_same_substance(traits, rule))

    # The order of the groups follows from their bond graphs, so that it does not depend on the order of the input.
    smallest = np.full(related.max() + 1, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(smallest, related, traits.graphs)
    keys = smallest[related]

    sizes = np.bincount(related)
    large = np.flatnonzero((sizes > max(LARGE_SHARE, tested) * count) & (sizes > LARGE_COUNT))
    chain = _in_order_of_frames(count, steps, shuffled) if len(large) else np.arange(count)
    originals = _first_of_each(_components(count, copies))
    near = [_NO_PAIRS]
    blocks = 0
    for label in large:
        rows = chain[(related[chain] == label) & (originals[chain] == chain)]
        block_numbers, pairs = _cut_into_blocks(rows, traits.distances, min(LARGEST_BLOCK, tested))
        keys[rows] = scrambled(keys[rows] + block_numbers.astype(np.uint64))
        near.append(pairs)
        blocks += int(block_numbers.max()) + 1
    keys = keys[originals]

    pairs = _with_copies(np.hstack([*near, steps, shuffled]), originals)
    order = Order.of(keys, seed, near=pairs[:, keys[pairs[0]] != keys[pairs[1]]], lone_atoms=traits.lone_atoms)
    relatives = np.where(np.isin(related, large), count + originals, related)
    in_runs = len(np.unique(np.hstack([steps, shuffled])))
    return Grouping(order=order, relatives=relatives, in_runs=in_runs, blocks=blocks)


def _components(count: int, *pairs: np.ndarray) -> np.ndarray:
    """A label for each structure, which is equal for those that the pairs connect."""
    return connected_components(_graph(count, np.hstack(pairs)), directed=False)[1]


def _graph(count: int, pairs: np.ndarray) -> coo_array:
    return coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))


def _first_of_each(labels: np.ndarray) -> np.ndarray:
    """For each entry, the index of the first one with its label."""
    _, firsts, places = np.unique(labels, return_index=True, return_inverse=True)
    return firsts[places]


def _same_substance(traits: Traits, rule: str) -> list[np.ndarray]:
    """Pairs that connect the conformers of a molecule and, for "skeleton", its tautomers, ions and supercells."""
    everyone = np.arange(len(traits.graphs))
    if rule == "bonds":
        return [np.array([everyone, _first_of_each(traits.graphs)])]
    crystals = everyone[traits.periodic]
    pairs = [np.array([crystals, crystals[_first_of_each(traits.crystals[crystals])]])]
    # Neutral, closed-shell molecules differ by two hydrogens. One more is an ion whose file does not state its charge.
    parents = traits.skeletons + traits.hydrogens.astype(np.uint64)
    known, firsts = np.unique(parents, return_index=True)
    for extra in 0, 1:
        sought = parents + np.uint64(extra)
        places = np.searchsorted(known, sought).clip(max=len(known) - 1)
        pairs.append(np.array([everyone, firsts[places]])[:, known[places] == sought])
    return pairs


def _copies(traits: Traits) -> np.ndarray:
    """Pairs that connect the structures with one formula and the same shape, to within rounding."""
    formulas = np.unique(traits.formulas, return_inverse=True)[1]
    points = np.column_stack([formulas, traits.invariants])
    points, firsts, places = np.unique(points, axis=0, return_index=True, return_inverse=True)
    gaps, others = KDTree(points).query(points, k=[2, 3], p=np.inf, distance_upper_bound=COPY_TOLERANCE)
    rows, columns = np.nonzero(np.isfinite(gaps))
    exact = np.array([np.arange(len(places)), firsts[places]])
    return np.hstack([exact, np.array([firsts[rows], firsts[others[rows, columns]]])])


def _shuffled_frames(traits: Traits, in_runs: np.ndarray) -> np.ndarray:
    """Pairs of near-identical frames that do not follow each other, as in a shuffled file or interleaved replicas."""
    pairs = [_NO_PAIRS]
    for rows in similarity.alike_in_atoms(traits.atom_orders, NEIGHBOURS + 1):
        unlinked = np.flatnonzero(~in_runs[rows])
        if not len(unlinked):
            continue
        distances = traits.distances[rows]
        # A tree is quick only in a few dimensions, so it proposes the neighbours, and all of them measure those.
        centred = distances - distances.mean(axis=0)
        _, principal_axes = np.linalg.eigh(centred.T @ centred)
        points = centred @ principal_axes[:, -8:]
        _, others = KDTree(points).query(points[unlinked], k=range(2, NEIGHBOURS + 2), eps=0.5)
        gaps = np.column_stack([difference(distances[unlinked], distances[column]) for column in others.T])
        ratios = gaps / gaps.max(axis=1, keepdims=True).clip(1e-9)
        is_shuffled_run = np.median(np.sort(ratios, axis=1)[:, :2]) < SHUFFLED_RUN_RATIO
        close = ratios < (similarity.CORRELATED if is_shuffled_run else LINK_RATIO)
        close &= gaps <= np.sort(gaps, axis=1)[:, [MAX_LINKS - 1]]
        close &= traits.condensed[rows[unlinked], None] | (gaps < similarity.LONGEST_STEP / 2)
        frames = np.nonzero(close)[0]
        # The shortest links that join the frames follow the run, and leave out where it passes by an earlier self.
        links = coo_array((gaps[close] + 1e-9, (unlinked[frames], others[close])), shape=(len(rows), len(rows)))
        pairs.append(rows[np.array(minimum_spanning_tree(links).nonzero())])
    return np.hstack(pairs)


def _with_copies(pairs: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """Extend (2, pairs) of near frames to their copies, because what is near a frame is near its copies too."""
    count = len(originals)
    either_way = _graph(count, np.hstack([originals[pairs], originals[pairs[::-1]]]))
    return np.array((_graph(count, np.array([np.arange(count), originals])) @ either_way).nonzero(), np.int64)


def _in_order_of_frames(count: int, steps: np.ndarray, shuffled: np.ndarray) -> np.ndarray:
    """All indices, run by run. The frames of a shuffled run are put back in a line, each beside its neighbours."""
    runs = _first_of_each(_components(count, steps, shuffled))
    places = np.argsort(reverse_cuthill_mckee(_graph(count, np.hstack([steps, shuffled])).tocsr()))
    is_shuffled = np.isin(runs, runs[shuffled[0]])
    return np.lexsort([np.where(is_shuffled, places, np.arange(count)), runs])


def _cut_into_blocks(rows: np.ndarray, distances: np.ndarray, largest_block: float) -> tuple[np.ndarray, np.ndarray]:
    """Cut a sequence of frames into blocks.

    It returns the block of each frame, and (2, pairs) that join each cut's two end frames with those just across it.
    """
    lag = _correlation_length(distances[rows])
    wanted = min(len(rows) // max(SHORTEST_BLOCK, 5 * lag), MAX_BLOCKS)
    count = min(len(rows), max(wanted, int(np.ceil(round(1 / largest_block, 6)))))
    numbers = np.arange(len(rows)) * count // len(rows)
    cuts = np.flatnonzero(np.diff(numbers))[:, None]  # the last frame of each block
    margin = np.arange(min(lag, len(rows) // count // 5 or 1))
    ends = np.broadcast_to(cuts, (len(cuts), len(margin)))
    places = np.array([np.hstack([ends, ends + 1]).ravel(), np.hstack([cuts + 1 + margin, cuts - margin]).ravel()])
    return numbers, rows[places]


def _correlation_length(distances: np.ndarray) -> int:
    """Count the frames after which a structure is nearly as unlike its earlier self as any other frame is."""
    lag = 1
    if len(distances) > 2:
        unrelated = similarity.CORRELATED * similarity.typical_difference(distances)
        while 2 * lag < len(distances) and np.median(difference(distances[lag:], distances[:-lag])) < unrelated:
            lag *= 2
    return lag
