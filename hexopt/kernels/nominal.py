"""Numbers that stand in for dynamic sizes in choices that affect only speed.

Sizes fall into classes between powers of two. All the products over one dimension then change their tiles at the same
few places, where a threshold for each would make a variant for each.
"""

import math

from hexopt.expr.facts import Facts, at_least
from hexopt.expr.size import Size, evaluate, substitute, terms

SHORT = 64  # the rows up to which there is a single class
_CLASSES = 24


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


def roughly_at_least(a: Size, b: Size, facts: Facts) -> bool:
    """Whether `a >= b` at the bottom of the class, if both depend on one dimension or on one product of dimensions."""
    excess = a - b
    if isinstance(excess, int):
        return excess >= 0
    first, *others = sorted(excess.symbols, key=lambda symbol: symbol.order)
    count, ones = math.prod(others, start=first), dict.fromkeys(others, 1)
    if substitute(excess, {**ones, first: count}) != excess:
        return bool(facts.decide(at_least(a, b)))
    answer = evaluate(excess, {**ones, first: 1}) >= 0
    for top in (1 << power for power in range(_CLASSES)):
        if (above := evaluate(excess, {**ones, first: top + 1}) >= 0) != answer and facts.decide(at_least(top, count)):
            break
        answer = above
    return answer
