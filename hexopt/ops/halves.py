"""Float32 products of values that were halves. They are exact on the tensor cores for halves, so they run there."""

import functools
from collections.abc import Callable
from typing import Any

from onnx_ir import DataType

from hexopt.ops.tensor import Tensor


class Widened(Tensor):
    """A tensor of halves, cast to float32."""

    def __init__(self, source: Tensor) -> None:
        super().__init__(source.facts, DataType.FLOAT, source.shape, source.at)
        self.source = source


def sources_of(*operands: Tensor) -> list[Tensor] | None:
    """The halves that the operands were, if they all were halves of one type."""
    sources = [operand.source for operand in operands if isinstance(operand, Widened)]
    return sources if len(sources) == len(operands) and len({each.dtype for each in sources}) == 1 else None


def retyped(x: Tensor, dtype: DataType) -> Tensor:
    """Between float32 and a half type, with no rounding: in a kernel both travel as float32."""
    return x if x.dtype == dtype else Tensor(x.facts, dtype, x.shape, x.at)


def in_halves(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a lowering whose first two operands are multiplied."""

    @functools.wraps(product)
    def lowering(*operands: Any, **attributes: Any) -> Tensor:
        if (sources := sources_of(*operands[:2])) is None:
            return product(*operands, **attributes)
        return retyped(product(*sources, *operands[2:], **attributes), DataType.FLOAT)

    return lowering
