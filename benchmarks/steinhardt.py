"""The fingerprint kernel against freud, on one core: python benchmarks/steinhardt.py"""

import freud
import numpy as np
from ase.build import bulk
from measure import SAMPLE, timed

import molmill
from molmill.descriptors.fingerprints import CUTOFFS, DEGREES
from molmill.descriptors.neighbours import find_neighbours


def with_freud(structures):
    """All 504 values. freud gets the whole batch at once, its neighbours for free, and one call for two weights."""
    count = len(structures.numbers)
    values = np.zeros((count, len(DEGREES), len(CUTOFFS), 18))
    system = (freud.box.Box.cube(1000), structures.positions)
    order = freud.order.Steinhardt(list(DEGREES), weighted=True)
    seconds = 0.0
    for shell, cutoff in enumerate(CUTOFFS):
        near = find_neighbours(structures, cutoff)
        a, r = structures.numbers[near.atoms].astype(float), near.distances
        gaussians = [a * np.exp(-4 * (r - centre) ** 2) for centre in (1.5, 2.0, 2.5)]
        places = [(0, 1), (2, None), (None, 3), *((plain, plain + 1) for plain in range(4, 18, 2))]
        for weight, (plain, normalised) in zip(
            [r**0, r, 1 / r, a, a / r, a**1.5 / r, a**1.5 * r, *gaussians], places, strict=True
        ):
            bonds = freud.locality.NeighborList.from_arrays(
                count, count, near.centres, near.atoms, near.vectors, weight
            )
            seconds += timed(lambda bonds=bonds: order.compute(system, bonds))[0]
            q = np.nan_to_num(order.particle_order)
            if normalised is not None:
                values[:, :, shell, normalised] = q
            if plain is not None:
                values[:, :, shell, plain] = q * np.bincount(near.centres, weight, count)[:, None]
    return seconds, values.reshape(count, -1)


freud.set_num_threads(1)
sample = molmill.read(SAMPLE)
seconds, theirs = with_freud(sample[::4])
peer = seconds / len(theirs)
difference = np.abs(molmill.steinhardt(sample[::4]) - theirs)[:, 1::2]
print(f"freud {freud.__version__}: {1e6 * peer:.0f} µs an atom; median difference {np.median(difference):.1e}")

diamond = bulk("C", cubic=True).repeat(30)
diamond.rattle(0.05)
for name, structures in [
    ("QM9 sample", sample),
    ("one molecule", sample[1000]),
    ("diamond", molmill.Structures.from_ase(diamond)),
]:
    seconds, values = timed(lambda structures=structures: molmill.steinhardt(structures), 10)
    ratio = f", {peer * len(values) / seconds:.0f} times freud's speed" * (structures is sample)
    print(f"molmill.steinhardt, {name} ({len(values):,} atoms): {1e6 * seconds / len(values):.2f} µs an atom{ratio}")
