"""The launch that runs over the keys: fills the hooks of the template in `cuda/attention.cuh`."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence

from onnx_ir import DataType

from hexopt.expr.anchors import anchors
from hexopt.expr.facts import Facts, divisible
from hexopt.expr.index import Index, flatten, loop_index, unflatten
from hexopt.expr.scalar import HALVES, Apply, Scalar, constant, walk
from hexopt.expr.size import Size, Symbol, ceil_div, clamp, substitute, variables
from hexopt.kernels.attention.horizon import TAME, horizon_of
from hexopt.kernels.attention.pattern import Attention, Guard
from hexopt.kernels.attention.prologue import scaling
from hexopt.kernels.attention.tiling import THREADS, WARPS, Tiling
from hexopt.kernels.memory.placing import Placement
from hexopt.kernels.products.operands import Operand, fetching
from hexopt.kernels.schedule import Schedule, Store, Work
from hexopt.kernels.writing.spelling import TYPES
from hexopt.kernels.writing.writer import Writer

RESULTS_AT_ONCE = 4  # floats in a full-width read of the staged results
_SOFTMAX_FLOPS = 16  # for each score, with its exponential at the rate that the hardware has for those
_MOST_UNROLLED = 4  # steps; more would be slow to compile, and to fetch into the instruction cache
_MOST_UNROLLED_BYTES = 256  # of a key and a value; with more, the steps together run out of registers


class Flash(Schedule):
    """Each block sums, for some rows and one of `splits` runs of the keys, the values times their exponentials."""

    threads = THREADS

    def __init__(self, attention: Attention, tiling: Tiling, splits: Size, facts: Facts) -> None:
        self.attention, self.tiling, self.splits = attention, tiling, splits
        self.split = loop_index("split", splits)
        self.name = tiling.name
        of_wgmma = ("wgmma", "attention_warpgroup") if tiling.has_wgmma else ()
        self.headers = ("tiles", "rows", "attention_products", *of_wgmma, "attention")
        self.is_solitary = tiling.has_wgmma  # its shared memory has an alignment of its own
        self.blocks = tiling.blocks(attention) * splits
        self._strip, values = loop_index("strip", tiling.strips), attention.values
        self._first_column, self._values = self._strip * tiling.columns, values
        if tiling.strips > 1:
            self._values = Operand(
                values.dtype,
                tiling.columns,
                values.depth,
                lambda column, key: values.at(self._first_column + column, key),
                facts,
                by_depth=values.by_depth,
            )
        self.shared_bytes = tiling.shared_bytes(attention.mix.dtype.bitwidth // 8)
        # Keys are divided only in a small grid, which waits for its last rows whatever the others skip.
        is_undivided = splits == tiling.warps_across == 1
        self._horizon = horizon_of(attention, tiling.depth, facts) if is_undivided else None

    @abstractmethod
    def stores(self) -> Sequence[tuple[Scalar, Size]]:
        """What the epilogue evaluates, and how often."""

    @abstractmethod
    def write_stores(self, writer: Writer, member: Index, lane: Size) -> None:
        """The epilogue for these members of the second product. It is given their `sums`, `peak` and `total`."""

    def work(self) -> Work:
        attention, tiling = self.attention, self.tiling
        weight, tiles, length = attention.weight, tiling.blocks(attention), attention.mix.depth
        seen = self._keys_seen()
        scores = tiles * tiling.rows * ceil_div(seen, tiling.keys) * tiling.keys
        reads_hidden_keys = self._horizon is not None and self._horizon.needs_tame
        hooks = [(hook, scores) for hook in (weight.score, weight.factor) if hook is not None]
        products = 2 * scores * (tiling.depth + tiling.columns)
        work = Work(
            [*hooks, *self.stores()],
            given=[attention.dot.family, attention.mix],
            flops=_SOFTMAX_FLOPS * scores + (products if attention.is_strict else 0),
            tensor_flops=0 if attention.is_strict else products,
            tensor_type=attention.mix.dtype,
            registers=tiling.registers,
        )
        return fetching(
            work,
            (attention.queries, self.blocks * tiling.rows * attention.queries.depth),
            (attention.keys, tiles * (length if reads_hidden_keys else seen) * attention.keys.depth),
            (self._values, tiles * length * self._values.outers),
        )

    def _keys_seen(self) -> Size:
        """By a block, on average."""
        attention = self.attention
        if self._horizon is None:
            return attention.mix.depth
        middle: dict[Symbol, Size] = dict.fromkeys(variables(self._horizon.first_hidden), 0)
        if isinstance(attention.row, Symbol):
            middle[attention.row] = (attention.rows + self.tiling.rows) // 2
        return clamp(substitute(self._horizon.first_hidden, middle), 0, attention.mix.depth)

    def write(self, writer: Writer) -> None:
        attention, tiling, source = self.attention, self.tiling, writer.source
        columns = self._values.outers
        first_row, first_key, end_key = self._write_position(writer)
        shape = (attention.rows, attention.mix.depth, attention.keys.depth, columns)
        units = "Warpgroup" if tiling.has_wgmma else "Tensor"
        products = "StrictProducts" if attention.is_strict else f"{units}Products<{TYPES[attention.mix.dtype]}>"
        source.line(
            f"const Attention<{products}, {tiling.rows}, {tiling.keys}, {tiling.depth}, "
            f"{tiling.columns}, {tiling.warps_across}, {tiling.stages}, {self._unrolled}> "
            f"attention{{{', '.join(map(writer.index, shape))}, {first_row}, {first_key}, {end_key}}};"
        )
        operands = {"queries": attention.queries, "keys": attention.keys, "values": self._values}
        written = ((operand.write(writer, name), operand.pitch) for name, operand in operands.items())
        hooks = [hook if pitch is None else f"linear({hook}, {writer.index(pitch)})" for hook, pitch in written]
        hooks += self._write_weights(writer)
        width = self._width(writer.facts)
        chunk, lane = loop_index("chunk", columns // width), writer.lane(width)
        parameters = f"Index row, Index chunk, const Vector<float, {width}>& sums, float peak, float total"
        with source.block(f"const auto epilogue = [&]({parameters})", sealed=True, end="};"):
            writer.bind(attention.row, "row")
            writer.bind(chunk, "chunk")
            column = self._first_column + chunk * width + lane
            self.write_stores(writer, (*attention.locate(attention.group, attention.row), column), lane)
        source.line(f"attention.run<{width}>({', '.join(hooks)}, epilogue);")

    @property
    def _unrolled(self) -> int:
        """Warps that divide the keys do little in a step, and would spend as much again on the stages and bounds."""
        attention, tiling = self.attention, self.tiling
        steps = ceil_div(attention.mix.depth, tiling.keys)
        is_light = (
            not attention.is_strict
            and tiling.warps_across == WARPS
            and (tiling.depth + tiling.columns) * attention.mix.dtype.itemsize <= _MOST_UNROLLED_BYTES
            and attention.keys.pitch is not None
            and self._values.pitch is not None
        )
        return steps if is_light and self.splits == 1 and isinstance(steps, int) and 0 < steps <= _MOST_UNROLLED else 1

    def _width(self, facts: Facts) -> int:
        """Of the epilogue's chunks. Halves fill a store with twice as many, if a row has eight of those."""
        columns = self._values.outers
        if isinstance(columns, int) and columns % 64 == 0 and all(each.dtype in HALVES for each in self.outputs):
            return 2 * RESULTS_AT_ONCE
        return RESULTS_AT_ONCE if facts.decide(divisible(columns, RESULTS_AT_ONCE)) else 1

    def _write_position(self, writer: Writer) -> tuple[str, str, str]:
        """Binds the block's group, split and strip. Returns its first row, and where its keys start and end."""
        attention, tiling = self.attention, self.tiling
        tiles = ceil_div(attention.rows, tiling.rows)
        writer.bind(block := loop_index("block", self.blocks), "block")
        group, tile, split, strip = unflatten(block, (attention.groups, tiles, self.splits, tiling.strips))
        places = (attention.group, "group", group), (self.split, "split", split), (self._strip, "strip", strip)
        for variable, stem, position in places:
            if isinstance(variable, Symbol):
                writer.bind(variable, writer.source.define("Index", stem, writer.index(position)))
        # The last rows go first, since under a causal mask they take the longest.
        first_row = writer.index((tiles - 1 - tile) * tiling.rows)
        if self.splits == 1:
            return first_row, "0", writer.index(attention.mix.depth)
        span = ceil_div(ceil_div(attention.mix.depth, tiling.keys), self.splits) * tiling.keys
        end = f"smaller({writer.index((self.split + 1) * span)}, {writer.index(attention.mix.depth)})"
        return first_row, writer.index(self.split * span), end

    def _write_weights(self, writer: Writer) -> Iterator[str]:
        attention, source, horizon = self.attention, writer.source, self._horizon
        weight = attention.weight

        def number(value: float) -> str:
            return writer.value(constant(value, DataType.FLOAT))

        def scale_of(part: Scalar) -> float | None:
            """One multiplication does for all of the scales, and none of them takes a division."""
            scale, rest = scaling(part)
            return scale * attention.scale if rest is attention.dot else None

        # A score that is only scaled leaves that to the exponential's own multiplication.
        gain = scale_of(weight.score) or 1
        gain = gain if 0 < gain < 1 and horizon is None else 1
        factor = constant(1, DataType.FLOAT) if weight.factor is None else weight.factor
        for name, value, more in (("score", weight.score, ", float product"), ("factor", factor, "")):
            with source.block(f"const auto {name} = [&](Index row, Index key{more})", sealed=True, end="};"):
                writer.bind(attention.row, "row")
                writer.bind(attention.key, "key")
                for part in walk(value, loops=False):
                    if (scale := scale_of(part)) is not None:
                        source.remember(part, "product" if scale == gain else f"multiply(product, {number(scale)})")
                    elif isinstance(part, Apply) and part.name == "add":
                        for scaled, mask in (part.operands, part.operands[::-1]):
                            if (scale := scale_of(scaled)) is not None and not anchors(mask):
                                source.remember(part, f"fmaf(product, {number(scale)}, {writer.value(mask)})")
                source.line(f"return {writer.value(value)};")
        yield f"weights<{str(weight.guard is Guard.ANY).lower()}>(score, {number(gain)}, factor)"
        if horizon is None:
            yield "NoHorizon{}"
            return
        with source.block("const auto first_hidden = [&](Index row)", end="};"):
            writer.bind(attention.row, "row")
            source.line(f"return Index({writer.index(horizon.first_hidden)});")
        yield f"horizon<{str(horizon.needs_tame).lower()}>(first_hidden, {number(horizon.ceiling)}, {number(TAME)})"


class Whole(Flash):
    """Each block sees all of the keys, and so finishes its rows."""

    def __init__(self, attention: Attention, tiling: Tiling, placed: Mapping[Store, Placement], facts: Facts) -> None:
        super().__init__(attention, tiling, 1, facts)
        self.placed = placed
        self.outputs = [store.buffer for store in placed]

    def stores(self) -> Sequence[tuple[Scalar, Size]]:
        return [(store.sample, store.tensor.length) for store in self.placed]

    def write_stores(self, writer: Writer, member: Index, lane: Size) -> None:
        places = {store: place(member) for store, place in self.placed.items()}
        elements = [(s.buffer, flatten(index, s.tensor.shape), s.tensor.at(index)) for s, index in places.items()]
        normalizer = writer.value(self.attention.weight.guard.normalizer(writer.named("total", DataType.FLOAT)))
        for dot in anchors(*(value for _, _, value in elements)):
            writer.source.remember(dot, f"multiply(sums[{'lane' if lane else 0}], {normalizer})")
        writer.store(lane, *elements)
