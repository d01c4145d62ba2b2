"""Whether the forces are minus the slope of the energies, and the stress their derivative by a strain.

A small network learns the forces alone, for a few seconds. The energies and stresses that follow from those are then
compared with the labels. They must rise together, by the same amount. Forces do not fix the energy of one phase beside
another, nor a pressure, so the comparison is of the differences between similar structures, and of the shear.

Programs differ in the order of a stress's shear components, and a converter may well get that wrong. A component whose
labels follow another one is left out of training, which is safe whatever it really holds.
"""

from itertools import permutations

import numpy as np

from molmill.errors import MolmillError
from molmill.models.description import Description
from molmill.models.graph.potential.learner import Learner
from molmill.models.graph.potential.predictor import Potential
from molmill.models.graph.potential.references import References
from molmill.models.graph.potential.weights import Shape
from molmill.quantities import ENERGY, FORCES, STRESS, volumes
from molmill.structures import Structures
from molmill.targets import Target
from molmill.training.batches import Batches
from molmill.training.examples import InMemory
from molmill.training.similarity import formula_keys
from molmill.training.team import Team

PROBE = Shape(rounds=2, scalars=32, channels=16)
PROBE_RATE, PROBE_BATCH_ATOMS = 0.015, 60
PROBE_STEPS = (200, 1500)  # what the short probe finds may be its own error, so a longer one has to confirm it
FEWEST_DIFFERENCES = 20
SIMILAR_VOLUME = 0.02  # the share by which the volumes of two similar structures may differ
AGREEMENT = 0.8  # the share of the ratios that must lie on the wrong side to prove a fault
MISPLACED_SHARE = 0.7  # of the stresses in which a component must be nearer to another one than to its own
TOLERATED_RATIO = 1.5  # the nearest units, bohr and Å, differ by 1.89


def check_labels(sample: Structures, description: Description, references: References) -> np.ndarray:
    """Raise if some training structures prove that the labels' signs or units do not go together.

    Return a (6,) mask of the stress's components that are in the wrong place.
    """
    none_misplaced = np.zeros(6, bool)
    targets = {target.name: target for target in description.targets}
    if FORCES not in targets or len(targets) == 1:
        return none_misplaced
    has_forces = sample.sum_by_structure(~np.isnan(targets[FORCES].labels(sample)[:, 0])) > 0
    sample = sample[has_forces & ~sample.free_atoms]
    if len(sample) < 2:
        return none_misplaced
    for steps in PROBE_STEPS:
        expected = _probe(sample, targets[FORCES], references, steps).predict(sample).values
        fault = _first_fault(sample, targets, expected)
        if not fault:
            return _misplaced(targets[STRESS].labels(sample), expected[STRESS]) if STRESS in targets else none_misplaced
    raise MolmillError(fault)


def _first_fault(sample: Structures, targets: dict[str, Target], expected: dict[str, np.ndarray]) -> str | None:
    firsts, seconds = _similar_pairs(sample)
    comparable = {ENERGY: lambda energies: energies[firsts] - energies[seconds], STRESS: _shear}
    for name, parts_of in comparable.items():
        if name in targets:
            ratio = _wrong_ratio(parts_of(targets[name].labels(sample)), parts_of(expected[name]))
            if ratio:
                return _in_words(ratio, targets[name], targets[FORCES].label_field)
    return None


def _wrong_ratio(labels: np.ndarray, expected: np.ndarray) -> float | None:
    """Return the usual ratio of some labels to what the forces lead one to expect, if it is clearly not 1.

    Only the half in which both are largest is taken, as the probe's own errors hide the rest.
    """
    largest = _larger_half(np.abs(labels * expected))
    if len(largest) < FEWEST_DIFFERENCES:
        return None
    ratios = labels[largest] / expected[largest]
    usual, margin = float(np.median(ratios)), TOLERATED_RATIO**0.5
    wrong_sides = ratios < 0, (ratios > 0) & (ratios < 1 / margin), ratios > margin
    is_proven = any(side.mean() >= AGREEMENT for side in wrong_sides)
    return usual if is_proven and not 1 / TOLERATED_RATIO < usual < TOLERATED_RATIO else None


def _misplaced(labels: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Each two shear components are compared on the half of the (structures, 6) stresses in which they differ most."""
    misplaced = np.zeros(6, bool)
    for own, other in permutations(range(3, 6), 2):
        gaps = np.where(np.isnan(labels[:, own]), 0, np.abs(expected[:, own] - expected[:, other]))
        rows = _larger_half(gaps)
        misses = np.abs(labels[rows, own, None] - expected[rows])
        if len(rows) >= FEWEST_DIFFERENCES:
            misplaced[own] |= np.mean(misses[:, other] < misses[:, own]) >= MISPLACED_SHARE
    return misplaced


def _larger_half(sizes: np.ndarray) -> np.ndarray:
    """Return the indices of the larger half of the sizes that are neither 0 nor NaN."""
    known = np.nan_to_num(sizes)
    return np.argsort(-known)[: np.count_nonzero(known) // 2]


def _in_words(ratio: float, target: Target, forces: str) -> str:
    name = target.label_field
    if target.name == ENERGY:
        sign_cure = f"Gradients in place of forces do that, and data.units={{{forces}: -eV/Å}} turns their sign"
        units = f"{{{name}: hartree, {forces}: hartree/bohr}}"
    else:
        sign_cure = (
            f"VASP prints a stress with the opposite sign to ASE's, and data.units={{{name}: -kbar}} converts it"
        )
        units = f"{{{name}: GPa}}"
    cure = sign_cure if ratio < 0 else f"Give their units, as in data.units={units}"
    return f'the labels do not go together: "{name}" changes by about {ratio:.3g} times what "{forces}" implies. {cure}'


def _probe(sample: Structures, forces: Target, references: References, steps: int) -> Potential:
    batch = max(1, round(PROBE_BATCH_ATOMS / sample.sizes.mean()))
    batches = Batches(InMemory(sample), batch, seed=0)
    learner = Learner([forces], references, PROBE, batches, Team(), steps, PROBE_RATE, seed=0)
    for step in range(steps):
        learner.step(step)
    return learner.as_potential()


def _similar_pairs(structures: Structures) -> np.ndarray:
    """Return (2, pairs) indices of structures with the same formula, the same state and nearly the same volume."""
    formulas, sizes = formula_keys(structures), np.nan_to_num(volumes(structures))
    states = structures.electronic_states
    order = np.lexsort([sizes, *states.T, formulas])
    firsts, seconds = order[:-1], order[1:]
    are_alike = (formulas[firsts] == formulas[seconds]) & (states[firsts] == states[seconds]).all(axis=1)
    are_alike &= sizes[seconds] - sizes[firsts] <= SIMILAR_VOLUME * sizes[firsts]
    return np.array([firsts, seconds])[:, are_alike]


def _shear(stresses: np.ndarray) -> np.ndarray:
    """Take the pressure out of (structures, 6) stresses, and flatten them."""
    return np.hstack([stresses[:, :3] - stresses[:, :3].mean(axis=1, keepdims=True), stresses[:, 3:]]).ravel()
