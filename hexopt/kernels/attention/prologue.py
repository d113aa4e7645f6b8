"""Takes arithmetic out of the queries, keys and values where it would slow the loop over the keys."""

from hexopt.expr.anchors import anchors
from hexopt.expr.facts import at_least
from hexopt.expr.index import Index
from hexopt.expr.scalar import Apply, Constant, Load, Scalar, walk
from hexopt.expr.size import Size
from hexopt.kernels.products.operands import Operand
from hexopt.ops import Tensor
from hexopt.ops.results import kept, sample

_MILD_SCALE = 256
_MOST_ROWS_TO_RECOMPUTE = 256  # each tile of rows computes the keys and values again
_CHEAP_OPERATIONS = 2


def fetched(
    queries: Tensor, keys: Tensor, values: Tensor, group: Size
) -> tuple[float, tuple[Operand, Operand, Operand]]:
    """From tensors of [group, position, element]: one group's operands, and a factor that its products lack."""
    (query_scale, queries), (key_scale, keys) = _unscaled(queries), _unscaled(keys)
    facts, dtype = queries.facts, queries.dtype
    if any(map(_is_costly, (keys, values))) and facts.decide(at_least(queries.shape[1], _MOST_ROWS_TO_RECOMPUTE + 1)):
        keys, values = (kept(tensor) if _is_costly(tensor) else tensor for tensor in (keys, values))
    return query_scale * key_scale, (
        Operand(dtype, queries.shape[1], queries.shape[2], lambda row, k: queries.at((group, row, k)), facts),
        Operand(dtype, keys.shape[1], keys.shape[2], lambda key, k: keys.at((group, key, k)), facts),
        Operand(dtype, values.shape[2], values.shape[1], lambda column, key: values.at((group, key, column)), facts),
    )


def scaling(value: Scalar) -> tuple[float, Scalar]:
    """A value as a constant times the rest. The constant is too mild for moving it to matter beyond rounding."""
    match value:
        case Apply(name="multiply", operands=(rest, Constant(value=scale)) | (Constant(value=scale), rest)):
            pass
        case Apply(name="divide", operands=(rest, Constant(value=divisor))) if divisor:
            scale = 1 / divisor
        case _:
            return 1, value
    return (scale, rest) if 1 / _MILD_SCALE <= abs(scale) <= _MILD_SCALE else (1, value)


def _unscaled(tensor: Tensor) -> tuple[float, Tensor]:
    """A tensor apart from its constant factor, if that is all that keeps it from being a load."""
    scale, rest = scaling(sample(tensor))
    if scale == 1 or not isinstance(rest, Load):
        return 1, tensor

    def bare(index: Index) -> Scalar:
        found, rest = scaling(tensor.at(index))
        return rest if found == scale else tensor.at(index) / scale

    return scale, tensor.like(tensor.shape, bare)


def _is_costly(tensor: Tensor) -> bool:
    """Choosing between loads, as a concatenation does, is not. Anchors are left to the scheduler."""
    element = sample(tensor)
    parts = (part for part in walk(element, loops=False) if isinstance(part, Apply) and part.dtype == element.dtype)
    return sum(part.name != "select" for part in parts) > _CHEAP_OPERATIONS and not anchors(element)
