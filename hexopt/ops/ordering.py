"""Operators that run through an axis in order, or put it in order: scans and TopK. They name templates."""

from dataclasses import dataclass, field

from onnx_ir import DataType

from hexopt.expr.facts import ShapeError, at_least
from hexopt.expr.index import Index, count, flatten, unflatten
from hexopt.expr.scalar import Scalar
from hexopt.expr.size import Size
from hexopt.ops.reduction import as_stored
from hexopt.ops.registry import operator
from hexopt.ops.results import Result, Template, loop_free
from hexopt.ops.tensor import Tensor, Unsupported, replaced


@dataclass(eq=False)
class AlongAxis(Template):
    """A template that sees its one operand as rows along an axis."""

    axis: int

    @property
    def rows(self) -> Size:
        return count(replaced(self.operands[0].shape, self.axis))

    @property
    def columns(self) -> Size:
        return self.operands[0].shape[self.axis]

    def at(self, row: Size, column: Size) -> Scalar:
        return self.operands[0].at(self._index(row, column))

    def offset(self, row: Size, column: Size, columns: Size) -> Size:
        """In a tensor like the operand, but with this many columns."""
        return flatten(self._index(row, column), replaced(self.operands[0].shape, self.axis, columns))

    def _index(self, row: Size, column: Size) -> Index:
        others = unflatten(row, replaced(self.operands[0].shape, self.axis))
        return (*others[: self.axis], column, *others[self.axis :])


@dataclass(eq=False)
class Scan(AlongAxis):
    combine: str
    exclusive: bool
    reverse: bool


@dataclass(eq=False)
class TopK(AlongAxis):
    k: Size
    largest: bool
    values: Result = field(init=False)
    indices: Result = field(init=False)

    def __post_init__(self) -> None:
        self.values = Result("values", self.operands[0].dtype, self.rows * self.k, self)
        self.indices = Result("indices", DataType.INT64, self.rows * self.k, self)


def _register_scan(op_type: str, combine: str) -> None:
    @operator(op_type)
    def lowering(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
        if len(axes := axis.ints()) != 1:
            raise ShapeError("the axis must be one number")
        template = Scan((loop_free(x),), x.axis(*axes), combine, bool(exclusive), bool(reverse))
        return Tensor.stored(x.facts, Result("scan", x.dtype, x.length, template), x.shape)


_register_scan("CumSum", "add")
_register_scan("CumProd", "multiply")


@operator("TopK")
def top_k(x: Tensor, k: Tensor, *, axis: int, largest: int | None, sorted: int | None) -> list[Tensor]:
    """The result is always sorted, which is one of the orders that `sorted=0` allows."""
    if len(k.sizes()) != 1:
        raise Unsupported("k is not one number")
    (wanted,), axis = k.sizes(), x.axis(axis)
    for condition in (at_least(wanted, 0), at_least(x.shape[axis], wanted)):
        x.facts.require(condition, "k is {} on an axis of length {}", wanted, x.shape[axis])
    template = TopK((as_stored(loop_free(x)),), axis, wanted, largest != 0)
    return [
        Tensor.stored(x.facts, each, replaced(x.shape, axis, wanted)) for each in (template.values, template.indices)
    ]
