"""The fusion kind of an operator, read off its lowering."""

from collections import Counter
from collections.abc import Sequence
from enum import IntEnum

from hexopt.expr.anchors import Anchor, Dot
from hexopt.expr.index import flatten, loop_index
from hexopt.expr.scalar import DATA, Load, Scalar, walk
from hexopt.expr.size import terms, variables
from hexopt.ops.results import results_in, sample
from hexopt.ops.tensor import Tensor


class Kind(IntEnum):
    """Ordered from the easiest to fuse to the hardest."""

    VIEW = 0  # each element is one element of an operand, found by arithmetic on the index
    ELEMENTWISE = 1  # computes each element from the same element of each operand
    BROADCAST = 2  # likewise, but some operand repeats along an axis
    INJECTIVE = 3  # computes each element from a few elements anywhere in the operands
    REDUCTION = 4
    CONTRACTION = 5
    OPAQUE = 6  # is no function of an index, so it takes kernels of its own


def kind_of(outputs: Sequence[Tensor]) -> Kind:
    """The kind of a node, from its outputs lowered over stored operands."""
    return max(_kind_of_output(output) for output in outputs)


def taps_of(outputs: Sequence[Tensor]) -> int:
    """The most places of one operand that are read for one element, outside any loop."""
    parts = walk(*(sample(output) for output in outputs if output.length != 0), loops=False)
    return max(Counter(part.buffer for part in parts if isinstance(part, Load)).values(), default=1)


def _kind_of_output(output: Tensor) -> Kind:
    if output.length == 0:
        return Kind.ELEMENTWISE
    index = tuple(loop_index("i", extent) for extent in output.shape)
    element = output.at(index)
    if any(results_in(element)):
        return Kind.OPAQUE
    if isinstance(element, Load) and DATA not in variables(element.offset):
        return Kind.VIEW

    def kind_of_part(part: Scalar) -> Kind:
        if isinstance(part, Anchor):
            return Kind.CONTRACTION if isinstance(part, Dot) else Kind.REDUCTION
        if not isinstance(part, Load) or part.offset == flatten(index, output.shape):
            return Kind.ELEMENTWISE
        # A broadcast operand is dense over the axes that it does have.
        used = {atom for monomial in terms(part.offset) for atom in monomial}
        axes = [axis for axis, position in enumerate(index) if position in used]
        dense = flatten([index[axis] for axis in axes], [output.shape[axis] for axis in axes])
        return Kind.BROADCAST if part.offset == dense else Kind.INJECTIVE

    return max(map(kind_of_part, walk(element)))
