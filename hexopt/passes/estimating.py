"""What a pass expects kernels to cost: the cost model's verdict on the schedules that the provider would choose."""

import contextlib
from collections.abc import Callable, Sequence
from typing import TypeAlias

from hexopt.expr.facts import Guesses, ShapeError
from hexopt.graph.shapes import Analysis
from hexopt.kernels import Gpu, Target, launches_for
from hexopt.kernels.cost import Cost, cost_of
from hexopt.ops import Tensor, TensorInfo, Unsupported
from hexopt.ops.results import Result, result_of, storage_of

_SMALL, _BATCH, _LENGTH = 2, 4, 256

Describe: TypeAlias = Callable[[TensorInfo], TensorInfo]


def scenarios(analysis: Analysis, length: int = _LENGTH) -> list[Guesses]:
    """The sizes that a model is judged at: ample ones and, if they are dynamic, tiny ones as when decoding a token."""
    leading = {symbol: _BATCH for symbol, (_, axis) in analysis.origins.items() if axis == 0}
    ample = Guesses(length, leading) if len(leading) < len(analysis.origins) else Guesses()
    return [ample, Guesses(_SMALL)] if analysis.origins else [ample]


def estimate(lower: Callable[[Describe], Sequence[Tensor]], facts: Guesses, gpu: Gpu, precision: str) -> Cost | None:
    """The cost of storing the tensors that `lower` gives, when it is told how to describe their operands.

    With numbers for sizes, which is quick. Where the guesses do not fit together, with the symbols left in.
    """

    def numbered(info: TensorInfo) -> TensorInfo:
        values = info.values and tuple(map(facts.number, info.values))
        return TensorInfo(info.dtype, tuple(max(facts.number(size), 0) for size in info.shape), values)

    for describe in (numbered, lambda info: info):
        with contextlib.suppress(Unsupported, ShapeError, ZeroDivisionError):
            stored = [tensor for tensor in lower(describe) if facts.number(tensor.length) > 0]
            buffers = [storage_of(tensor) or result_of(tensor) for tensor in stored]
            results = [buffer for buffer in buffers if isinstance(buffer, Result)]
            return cost_of(launches_for(results, Target(facts, gpu, precision)), gpu, facts.number)
    return None
