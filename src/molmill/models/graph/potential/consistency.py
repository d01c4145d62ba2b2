"""Whether the forces are minus the slope of the energies, and the stress their derivative by a strain.

A small network learns the forces alone, for a few seconds. The energies and stresses that follow from those are then
compared with the labels. They must rise together, by the same amount. Forces do not fix the energy of one phase beside
another, nor a pressure, so the comparison is of the differences between similar structures, and of the shear.
"""

import numpy as np

from molmill.errors import MolmillError
from molmill.models.description import Description
from molmill.models.graph.potential.learner import Learner
from molmill.models.graph.potential.predictor import Potential
from molmill.models.graph.potential.references import References
from molmill.models.graph.potential.weights import Shape
from molmill.quantities import ENERGY, FORCES, STRESS
from molmill.structures import Structures
from molmill.targets import Target
from molmill.training.batches import Batches
from molmill.training.examples import InMemory
from molmill.training.similarity import formula_keys
from molmill.training.team import Team

PROBE = Shape(rounds=2, scalars=32, channels=16)
PROBE_STEPS, PROBE_RATE, PROBE_BATCH_ATOMS = 200, 0.015, 60
FEWEST_DIFFERENCES = 20
AGREEMENT = 0.8  # the share of the differences whose signs must be equal, or opposite, to prove anything
TOLERATED_RATIO = 1.6  # the nearest units, bohr and Å, differ by 1.89


def check_labels(sample: Structures, description: Description, references: References) -> None:
    """Raise if some training structures prove that the labels' signs or units do not go together."""
    targets = {target.name: target for target in description.targets}
    if FORCES not in targets or len(targets) == 1:
        return
    has_forces = sample.sum_by_structure(~np.isnan(targets[FORCES].labels(sample)[:, 0])) > 0
    sample = sample[has_forces & ~sample.free_atoms]
    if len(sample) < 2:
        return
    values = _probe(sample, targets[FORCES], references).predict(sample).values

    if ENERGY in targets:
        labels = targets[ENERGY].labels(sample)
        firsts, seconds = _similar_pairs(sample)
        ratio = proven_ratio(labels[firsts] - labels[seconds], values[ENERGY][firsts] - values[ENERGY][seconds])
        _refuse(ratio, targets[ENERGY], targets[FORCES])
    if STRESS in targets:
        ratio = proven_ratio(_shear(targets[STRESS].labels(sample)), _shear(values[STRESS]))
        _refuse(ratio, targets[STRESS], targets[FORCES])


def proven_ratio(labels: np.ndarray, expected: np.ndarray) -> float | None:
    """Return the usual ratio of some labels to what the forces lead one to expect, or None if they hardly agree.

    Only the half in which both are largest is taken, as the probe's own errors hide the rest.
    """
    sizes = np.nan_to_num(np.abs(labels * expected))
    is_large = sizes > np.median(sizes[sizes > 0]) if (sizes > 0).any() else sizes > 0
    ratios = labels[is_large] / expected[is_large]
    if len(ratios) < FEWEST_DIFFERENCES or 1 - AGREEMENT < np.mean(ratios > 0) < AGREEMENT:
        return None
    return float(np.median(ratios))


def _refuse(ratio: float | None, target: Target, forces: Target) -> None:
    if ratio is None or 1 / TOLERATED_RATIO < ratio < TOLERATED_RATIO:
        return
    name, forces_name = target.label_field, forces.label_field
    if target.name == ENERGY:
        sign_cause = f"Gradients in place of forces do that; data.units={{{forces_name}: -eV/Å}} turns their sign"
        units = f"{{{name}: hartree, {forces_name}: hartree/bohr}}"
    else:
        sign_cause = f"VASP's stress has the opposite sign to ASE's; data.units={{{name}: -kbar}} converts it"
        units = f"{{{name}: GPa}}"
    unit_cause = f"Give their units, as in data.units={units}"
    raise MolmillError(
        f'the labels do not go together: "{name}" changes by about {ratio:.2g} times what "{forces_name}" implies. '
        f"{sign_cause if ratio < 0 else unit_cause}"
    )


def _probe(sample: Structures, forces: Target, references: References) -> Potential:
    batch = max(1, round(PROBE_BATCH_ATOMS / sample.sizes.mean()))
    batches = Batches(InMemory(sample), batch, seed=0)
    learner = Learner([forces], references, PROBE, batches, Team(), PROBE_STEPS, PROBE_RATE, seed=0)
    for step in range(PROBE_STEPS):
        learner.step(step)
    return learner.as_potential()


def _similar_pairs(structures: Structures) -> np.ndarray:
    """Return (2, pairs) indices of structures that have the same atoms in the same cell, and so the same phase."""
    keys = np.column_stack([formula_keys(structures).view(np.int64), structures.cells.reshape(-1, 9).round(2)])
    groups = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    order = np.argsort(groups, kind="stable")
    pairs = np.array([order[:-1], order[1:]])
    return pairs[:, groups[pairs[0]] == groups[pairs[1]]]


def _shear(stresses: np.ndarray) -> np.ndarray:
    """Take the pressure out of (structures, 6) stresses, and flatten them."""
    return np.hstack([stresses[:, :3] - stresses[:, :3].mean(axis=1, keepdims=True), stresses[:, 3:]]).ravel()
