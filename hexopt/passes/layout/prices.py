"""What a fused node costs with each choice of layouts, and what a conversion costs."""

import functools
import itertools
import math
from collections.abc import Sequence

import onnx_ir as ir

from hexopt.graph import fused
from hexopt.graph.wrapping import Steps, inverted, transposing, wrapped
from hexopt.kernels.gpu import gpu_named
from hexopt.ops import Tensor, TensorInfo
from hexopt.passes.estimating import Describe, estimate, scenarios
from hexopt.passes.layout.search import Choice
from hexopt.rewrite.context import Context

_MOST_WITH_EXCEPTIONS = 6  # values of a node, one of which may differ from all the others
_LENGTH = 255  # of a dynamic axis, which is not to be counted on for whole chunks
_RELUCTANCE = 1.002  # for each value that is moved, so that what gains nothing stays as it is


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def moving(rank: int, *, to_last: bool) -> Steps:
    return transposing(channels_last(rank) if to_last else inverted(channels_last(rank)))


def _moved(info: TensorInfo) -> TensorInfo:
    return TensorInfo(info.dtype, tuple(info.shape[axis] for axis in channels_last(len(info.shape))))


def laid_out(body: fused.Body, before: Sequence[int], after: Sequence[int]) -> fused.Body:
    """`before` and `after` give the rank of each input and output that is channels-last, and 0 for the others."""
    reading = tuple(moving(rank, to_last=False) if rank else () for rank in before)
    return wrapped(body, reading, tuple(moving(rank, to_last=True) if rank else () for rank in after))


class Prices:
    """In modelled seconds, at ample sizes."""

    def __init__(self, context: Context) -> None:
        self._analysis, self._gpu = context.analysis, gpu_named(context.options.gpu)
        self._facts = scenarios(context.analysis, _LENGTH)[0]
        self._seconds = functools.cache(self._estimate)  # layers repeat

    def of_node(self, node: ir.Node, operands: Sequence[ir.Value], results: Sequence[ir.Value]) -> dict[Choice, float]:
        """If it cannot be estimated as it is, its only choice is to stay so."""
        body, precision, costs = fused.body_of(node), fused.precision_of(node), {}
        for choice in _choices(len(operands), len(results)):
            last = set(itertools.compress((*operands, *results), choice))
            before, after = (
                [len(self._analysis[value].shape) if value in last else 0 for value in values]
                for values in (node.inputs, node.outputs)
            )
            infos = (_moved(self._analysis[v]) if v in last else self._analysis[v] for v in filter(None, node.inputs))
            seconds = self._seconds(laid_out(body, before, after), precision, tuple(infos))
            if seconds is not None:
                costs[choice] = seconds * _RELUCTANCE ** len(last)
            elif not last:
                return {choice: 0}
        return costs

    def of_conversion(self, info: TensorInfo) -> float:
        seconds = self._seconds(
            conversion(len(info.shape), self._analysis.opset, to_last=True), "fp32", (_NO_SIZES, info)
        )
        return math.inf if seconds is None else seconds

    def _estimate(self, body: fused.Body, precision: str, infos: tuple[TensorInfo, ...]) -> float | None:
        def lower(describe: Describe) -> list[Tensor]:
            return body.lower([Tensor.described(self._facts, describe(info)) for info in infos], self._facts)

        cost = estimate(lower, self._facts, self._gpu, precision)
        return None if cost is None else cost.seconds


_NO_SIZES = TensorInfo(ir.DataType.INT64, (0,), ())


@functools.cache
def conversion(rank: int, opset: int, *, to_last: bool) -> fused.Body:
    """The body of a node that only changes a layout."""
    sizes, operand = ir.Value(name="sizes"), ir.Value(name="operand0")
    (step,) = moving(rank, to_last=to_last)
    node = ir.node("Transpose", [operand], {"perm": step.perm}, outputs=[ir.Value(name="v0")])
    graph = ir.Graph([sizes, operand], node.outputs, nodes=[node], opset_imports={"": opset})
    node.name = None
    return fused.Body.define("FusedMap", graph)


def _choices(operands: int, results: int) -> list[Choice]:
    """Every one for up to three values, and a number that grows slowly for more. The first changes nothing."""
    count = operands + results
    choices = [
        (first,) * operands + (second,) * results for first, second in itertools.product((False, True), repeat=2)
    ]
    for exception, others in itertools.product(range(count if count <= _MOST_WITH_EXCEPTIONS else 0), (False, True)):
        choices.append(tuple(others != (position == exception) for position in range(count)))
    return list(dict.fromkeys(choices))
