"""What the potential computes for one channel of one pair or of one atom, as formulas.

`molmill.formulas` differentiates and compiles them. A list of values holds the components of each degree end to end, as
in `harmonics`.
"""

from molmill.formulas import Values, inverse_root
from molmill.models.graph.potential import radial
from molmill.models.graph.potential.harmonics import components, degrees_up_to, harmonics, paths, product

DEGREE = 3  # the highest of an atom's density of neighbours
KEPT_DEGREE = 2  # the highest of the features that an atom keeps and sends in the next round
DAMPING = 0.03  # one over the mean square of the density at which products start to level off
INVARIANTS = DEGREE + 3  # that `products` gives for each channel


def filter_count(is_first_round: bool) -> int:
    """Return how many radial filters `messages` takes. In the first round there are no features to carry."""
    return DEGREE + 1 + (0 if is_first_round else KEPT_DEGREE)


def messages(first: Values, second: Values, taps: Values, geometry: Values) -> tuple[Values, Values]:
    """Return what each atom of a pair adds to the other's density.

    An atom's scalar is spread along the harmonics of its direction, and its other features are carried over as they
    are. Each degree of either has a radial filter of its own.
    """
    x, y, z, fraction = geometry
    filters = radial.filters(taps, fraction)
    spreading, carrying = filters[: DEGREE + 1], filters[DEGREE + 1 :]
    along = harmonics(x, y, z, DEGREE)

    def sent(features: Values, direction: int) -> Values:
        message = []
        for degree in range(DEGREE + 1):
            size = features[0] * spreading[degree] * direction**degree
            for place in components(degree):
                carried = carrying[degree - 1] * features[place] if 0 < place < len(features) else 0
                message.append(size * along[place] + carried)
        return message

    return sent(second, direction=1), sent(first, direction=-1)


def weight_count(highest: int) -> int:
    """Return how many weights `products` takes for features up to this degree."""
    return len(paths(DEGREE, DEGREE, DEGREE)) + len(paths(DEGREE, DEGREE, highest))


def products(left: Values, right: Values, weights: Values, highest: int = KEPT_DEGREE) -> tuple[Values, Values]:
    """Multiply two mixtures of an atom's density, so that a feature depends on up to three neighbours at once.

    It returns INVARIANTS numbers, and the features from degree 1 to the `highest`. Each factor is damped where the
    density is large. Otherwise every round would cube what an unusual structure gives it, and training could diverge.
    """
    mean_square = sum(value * value for value in left + right) * (1 / len(degrees_up_to(DEGREE)))
    damping = inverse_root(1 + DAMPING * mean_square)
    remaining = iter(weights)
    squares = product(left, right, remaining, DEGREE)
    cubes = product(squares, left, remaining, highest)
    square_damping = damping * damping
    cube_damping = 0.5 * damping * square_damping
    features = [
        damping * single + square_damping * square + cube_damping * cube
        for single, square, cube in zip(left, squares, cubes, strict=False)
    ]
    overlaps = [
        sum(left[place] * right[place] for place in components(degree)) * (damping * (2 * degree + 1) ** -0.5)
        for degree in range(DEGREE + 1)
    ]
    return [right[0], *overlaps, features[0]], features[1:]


def last_products(left: Values, right: Values, weights: Values) -> tuple[Values, Values]:
    """Do as `products` does in the last round, of which only the invariants reach the energy."""
    return products(left, right, weights, highest=0)
