"""Choose the bond orders, formal charges and hydrogens that give every atom a valid valence at the least cost.

Each atom takes one of its states and each bond one of its orders, which makes a small integer program. RDKit's
`DetermineBondOrders` does not serve: it ignores bond lengths, cannot place both a charge and an unpaired electron, and
cannot say how much worse the next best answer is.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class AtomState(NamedTuple):
    """One way for an atom to fill its valence, with a cost that is higher the less plausible it is."""

    valence: int  # the sum of the orders of its bonds, without those to missing hydrogens
    charge: int = 0
    unpaired: int = 0
    hydrogens: int = 0  # those that are missing
    cost: float = 0.0


class BondChoice(NamedTuple):
    """The orders that the bond between two 0-based atoms may have, each with its cost."""

    first: int
    second: int
    costs: Mapping[int, float]  # by order, where 0 is no bond


class Assignment(NamedTuple):
    """A chosen state for every atom and order for every bond, with the sum of their costs."""

    states: list[AtomState]
    bonds: list[list[int]]  # as `Molecule.bonds`
    cost: float


def cheapest_assignment(
    atoms: Sequence[Sequence[AtomState]],
    bonds: Sequence[BondChoice],
    charge: float,
    max_unpaired: int,
    other_hydrogens_than: Assignment | None = None,
    total_hydrogens: tuple[float, float] = (0, math.inf),
) -> Assignment | None:
    """Find the assignment of least cost whose formal charges add up to `charge`, or None if there is none.

    `atoms` holds the possible states of each atom, and `max_unpaired` limits the molecule's unpaired electrons. With
    `other_hydrogens_than`, at least one atom must have another number of hydrogens than it has there. `total_hydrogens`
    is the fewest and the most that all atoms may have together.
    """
    if not all(atoms):
        return None
    # Most molecules never come here, and importing SciPy takes as long as perceiving a thousand of them.
    from scipy.optimize import Bounds, LinearConstraint, milp
    from scipy.sparse import coo_array

    # There is a column for each state of an atom and each order of a bond, which is 1 if that one is chosen.
    states = [(atom, state) for atom, choices in enumerate(atoms) for state in choices]
    orders = [(bond, order) for bond, choice in enumerate(bonds) for order in choice.costs]
    costs = [state.cost for _, state in states] + [bonds[bond].costs[order] for bond, order in orders]

    # There is a row for each constraint: a sum of coefficients times columns, with its lower and upper limit.
    one_state: list[dict[int, int]] = [{} for _ in atoms]
    one_order: list[dict[int, int]] = [{} for _ in bonds]
    valence_matches_bonds: list[dict[int, int]] = [{} for _ in atoms]
    for column, (atom, state) in enumerate(states):
        one_state[atom][column] = 1
        valence_matches_bonds[atom][column] = -state.valence
    for column, (bond, order) in enumerate(orders, start=len(states)):
        one_order[bond][column] = 1
        valence_matches_bonds[bonds[bond].first][column] = order
        valence_matches_bonds[bonds[bond].second][column] = order
    rows: list[tuple[dict[int, int], float, float]] = [(row, 1, 1) for row in one_state + one_order]
    rows += [(row, 0, 0) for row in valence_matches_bonds]
    rows.append(({column: state.charge for column, (_, state) in enumerate(states)}, charge, charge))
    rows.append(({column: state.unpaired for column, (_, state) in enumerate(states)}, 0, max_unpaired))
    fewest, most = total_hydrogens
    rows.append(({column: state.hydrogens for column, (_, state) in enumerate(states)}, fewest, most))
    if other_hydrogens_than is not None:
        counts = [state.hydrogens for state in other_hydrogens_than.states]
        differing = {column: 1 for column, (atom, state) in enumerate(states) if state.hydrogens != counts[atom]}
        rows.append((differing, 1, len(atoms)))

    row_indices = [index for index, (row, _, _) in enumerate(rows) for _ in row]
    column_indices = [column for row, _, _ in rows for column in row]
    coefficients = [coefficient for row, _, _ in rows for coefficient in row.values()]
    matrix = coo_array((coefficients, (row_indices, column_indices)), shape=(len(rows), len(costs)))
    constraints = LinearConstraint(matrix, lb=[lower for _, lower, _ in rows], ub=[upper for _, _, upper in rows])
    # The linear program is several times quicker, and its answer is most often in whole numbers already.
    result = milp(costs, integrality=0, bounds=Bounds(0, 1), constraints=constraints)
    if result.success and abs(result.x - result.x.round()).max() > 1e-6:
        result = milp(costs, integrality=1, bounds=Bounds(0, 1), constraints=constraints, options={"mip_rel_gap": 0})
    if not result.success:
        return None

    chosen = result.x > 0.5
    chosen_orders = [pair for pair, taken in zip(orders, chosen[len(states) :], strict=True) if taken]
    return Assignment(
        states=[state for (_, state), taken in zip(states, chosen, strict=False) if taken],
        bonds=[[bonds[bond].first, bonds[bond].second, order] for bond, order in chosen_orders if order],
        cost=float(result.fun),
    )
