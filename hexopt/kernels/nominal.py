"""Numbers that stand in for dynamic sizes in choices that affect only speed.

Sizes fall into classes between powers of two. All the products over one dimension then change their tiles at the same
few places, where a threshold for each would make a variant for each.
"""

import math

from hexopt.expr.facts import Facts, at_least
from hexopt.expr.size import Size, terms

SHORT = 64  # the rows up to which there is a single class


def nominal(size: Size, facts: Facts, *, least: int, most: int) -> int:
    """The top of the class of `size`, or the middle of the first one, which reaches to `least`. The last has `most`."""
    if isinstance(size, int):
        return size
    constant = max(terms(size).get((), 0), 0)
    scale = math.gcd(*terms(size - constant).values())
    count, top = (size - constant) // scale, 1 << max((least // scale).bit_length() - 1, 0)
    if facts.decide(at_least(top, count)):
        return scale * max(top // 2, 1) + constant
    top *= 2
    while scale * top + constant < most and not facts.decide(at_least(top, count)):
        top *= 2
    return scale * top + constant
