"""The peers' side of `make bench`, in their own environment."""

import sys
from functools import partial
from pathlib import Path

import ase.io
import numpy as np

sys.path.append(str(Path(__file__).parents[1]))
import timing


def read(path):
    files = sorted(Path(path).iterdir()) if Path(path).is_dir() else [path]
    return [atoms for file in files for atoms in ase.io.read(file, ":")]


def pairs(atoms, cutoff):
    """Centres, neighbours and vectors, by the list that SchNetPack recommends for a cell."""
    if atoms.pbc.any():
        from matscipy.neighbours import neighbour_list

        return neighbour_list("ijD", atoms, cutoff)
    vectors = atoms.positions - atoms.positions[:, None]
    centres, others = np.nonzero((np.linalg.norm(vectors, axis=2) < cutoff) & ~np.eye(len(atoms), dtype=bool))
    return centres, others, vectors[centres, others]


def steinhardt():
    """All 504 values. freud gets the whole batch at once, its neighbours for free, and one call for two weights."""
    import freud

    freud.set_num_threads(1)
    order = freud.order.Steinhardt([4, 6, 8, 12, 15, 18, 20], weighted=True)

    def prepare(path):
        images, lists = read(path), []
        starts, numbers = np.cumsum([0, *map(len, images)]), np.concatenate([atoms.numbers for atoms in images])
        for cutoff in 1.5, 1.75, 2.0, 2.5:
            found = [
                (i + s, j + s, d) for s, (i, j, d) in zip(starts, (pairs(a, cutoff) for a in images), strict=False)
            ]
            centres, others, vectors = map(np.concatenate, zip(*found, strict=True))
            a, r = numbers[others].astype(float), np.linalg.norm(vectors, axis=1)
            gaussians = [a * np.exp(-4 * (r - centre) ** 2) for centre in (1.5, 2.0, 2.5)]
            for weight in [r**0, r, 1 / r, a, a / r, a**1.5 / r, a**1.5 * r, *gaussians]:
                lists.append(
                    freud.locality.NeighborList.from_arrays(
                        len(numbers), len(numbers), centres, others, vectors, weight
                    )
                )
        system = freud.box.Box.cube(1000), np.concatenate([atoms.positions for atoms in images])
        return lambda: [order.compute(system, bonds).particle_order for bonds in lists]

    return prepare


def coulomb():
    from dscribe.descriptors import CoulombMatrix

    return lambda path: partial(CoulombMatrix(max(map(len, images := read(path))), "sorted_l2").create, images)


def forest():
    from sklearn.ensemble import RandomForestRegressor

    return lambda path: partial(RandomForestRegressor(8, max_features=1 / 3).fit, *np.load(f"{path}.npz").values())


def painn(training):
    """An epoch has its neighbour lists ready, as SchNetPack caches them. A prediction has to make them."""
    import torch
    from painn import Painn, as_inputs

    network = Painn([True])
    optimiser = torch.optim.AdamW(network.parameters())

    def batches(images):
        size = max(1, 576 * len(images) // sum(map(len, images)))  # atoms, as in 32 molecules of QM9
        inputs = [as_inputs(atoms.numbers, *pairs(atoms, 5.0)) for atoms in images]
        return [inputs[start : start + size] for start in range(0, len(inputs), size)]

    def epoch(ready):
        for batch in ready:
            optimiser.zero_grad()
            network(batch).abs().mean().backward()
            optimiser.step()

    @torch.inference_mode()
    def predict(images):
        return [network(batch) for batch in batches(images)]

    return lambda path: partial(epoch, batches(read(path))) if training else partial(predict, read(path))


FEATURES = {
    "read": lambda: lambda path: partial(read, path),
    "steinhardt": steinhardt,
    "coulomb": coulomb,
    "forest": forest,
    "graph epoch": partial(painn, True),
    "graph predict": partial(painn, False),
}

if __name__ == "__main__":
    timing.main(FEATURES)
