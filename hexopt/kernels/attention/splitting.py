"""Few queries and many keys, as in decoding: blocks divide the keys, and a second launch merges their sums."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from onnx_ir import DataType

from hexopt.expr.anchors import Reduction
from hexopt.expr.facts import Facts, at_least
from hexopt.expr.index import Index, Shape, count, flatten
from hexopt.expr.rewriting import replacing
from hexopt.expr.scalar import Scalar, apply, select
from hexopt.expr.size import Size, ceil_div, minimum
from hexopt.kernels.attention.flash import RESULTS_AT_ONCE, Flash
from hexopt.kernels.attention.pattern import Attention
from hexopt.kernels.attention.tiling import Tiling
from hexopt.kernels.maps.map import Map
from hexopt.kernels.schedule import Schedule, Store, Target, schedule_template
from hexopt.kernels.writing.writer import Writer
from hexopt.ops import Tensor
from hexopt.ops.results import Result, Template

_FEWEST_KEYS = 256  # that a block is worth
_MOST_SPLITS = 32  # the merge runs over them one by one
_BLOCKS_EACH = 2  # that a multiprocessor is to get


def count_splits(attention: Attention, tiling: Tiling, target: Target) -> Size:
    """It is a size, so that a growing cache compiles nothing."""
    blocks, keys, multiprocessors = tiling.blocks(attention), attention.mix.depth, target.gpu.multiprocessors
    if not target.facts.decide_all((at_least(keys, 2 * _FEWEST_KEYS + 1), at_least(multiprocessors, blocks))):
        return 1
    wanted = minimum(ceil_div(_BLOCKS_EACH * multiprocessors, blocks), _MOST_SPLITS)
    return target.facts.settle(minimum(ceil_div(keys, _FEWEST_KEYS), wanted))


@dataclass(eq=False)
class _Partials(Template):
    """For each row and split: its sums, then its peak and its total, then padding that keeps the sums aligned."""

    attention: Attention
    tiling: Tiling
    splits: Size

    @property
    def shape(self) -> Shape:
        mix = self.attention.mix
        return (mix.batch, mix.rows, self.splits, mix.columns + RESULTS_AT_ONCE)


def merged(attention: Attention, tiling: Tiling, splits: Size, stores: Iterable[Store], facts: Facts) -> Schedule:
    """The second launch. It loads what the first one leaves, and so has that scheduled."""
    mix = attention.mix
    template = _Partials((Tensor(facts, mix.dtype, mix.shape, mix.at),), attention, tiling, splits)
    partials = Tensor.stored(facts, Result("partials", DataType.FLOAT, count(template.shape), template), template.shape)
    rows = (mix.batch, mix.rows)
    peak = Reduction(
        DataType.FLOAT, "maximum", rows, splits, lambda row, split: partials.at((*row, split, mix.columns))
    )

    def rescaled(index: Index, split: Size) -> Scalar:
        row, column = index[:2], index[2]
        share = apply("exp", partials.at((*row, split, mix.columns)) - peak.at(row))
        return partials.at((*row, split, column)) * select(share > 0, share, 0)  # as `share` in the template

    sums = Reduction(DataType.FLOAT, "add", partials.shape[:2] + partials.shape[3:], splits, rescaled)
    normalizer = attention.weight.guard.normalizer
    rewrite = replacing(mix, lambda index: sums.at(index) * normalizer(sums.at((*index[:2], mix.columns + 1))))

    def merging(tensor: Tensor) -> Tensor:
        return tensor.like(tensor.shape, lambda index: rewrite(tensor.at(index)))

    return Map([Store(store.buffer, merging(store.tensor)) for store in stores])


class _Split(Flash):
    def __init__(self, template: _Partials, result: Result, facts: Facts) -> None:
        super().__init__(template.attention, template.tiling, template.splits, facts)
        self.name += "_split"
        self.outputs, self._shape = [result], template.shape

    def stores(self) -> Sequence[tuple[Scalar, Size]]:
        return []

    def write_stores(self, writer: Writer, member: Index, lane: Size) -> None:
        def element(column: Size, name: str) -> tuple[Result, Size, Scalar]:
            offset = flatten((*member[:2], self.split, column), self._shape)
            return self.outputs[0], offset, writer.named(name, DataType.FLOAT)

        columns = self.attention.mix.columns
        writer.store(lane, element(member[2], "sums[lane]" if lane else "sums[0]"))
        with writer.source.block("if (chunk == 0)"):
            writer.store(0, element(columns, "peak"), element(columns + 1, "total"))


@schedule_template.register
def _schedule_partials(template: _Partials, result: Result, target: Target) -> list[Schedule]:
    return [_Split(template, result, target.facts)]
