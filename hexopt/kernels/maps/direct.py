"""The direct schedule, for convolutions with too few channels in a group to fill a tile of a matrix product.

Each thread sums a small tile of pixels and channels in registers. Its code is unrolled, so a weight or an input that
several sums share is one expression and is read once, and neighbours in memory are read together in any layout.
"""

import contextlib
import dataclasses
import itertools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hexopt.expr.anchors import Family, anchors
from hexopt.expr.facts import at_least, divisible
from hexopt.expr.index import Index, count, flatten, loop_index, unflatten
from hexopt.expr.scalar import Buffer, Scalar, computed_as, is_constant
from hexopt.expr.size import Size, Symbol, ceil_div, substitute
from hexopt.kernels.gpu import WIDEST_ACCESS
from hexopt.kernels.maps.map import THREADS
from hexopt.kernels.memory.access import is_contiguous, walks_memory
from hexopt.kernels.memory.coalescing import unused_bytes, unused_in_stores
from hexopt.kernels.memory.placing import Placement, placements
from hexopt.kernels.schedule import Schedule, Store, Target, Work
from hexopt.kernels.writing import bundling
from hexopt.kernels.writing.spelling import TYPES
from hexopt.kernels.writing.writer import Writer
from hexopt.ops.convolution import Convolution
from hexopt.ops.levels import levels_of

_FEW_OUTPUTS = 8  # of a group; a thread takes them all
_SHALLOW = 512  # terms of a sum that one thread adds up alone
_STEM_INPUTS, _STEM_OUTPUTS = 4, 64
_MOST_SUMS = 32
_BUSY_THREADS = 128  # for each multiprocessor; a tile does not grow at their expense
_MOST_UNROLLED = 640  # multiply-adds


def find(lead: Store, others: Sequence[Store], target: Target) -> Schedule | Family | None:
    """For stores that each use every sum of one convolution once. A family is one to keep in memory first."""
    product = lead.anchors[0].family
    if not isinstance(product, Convolution) or not _suits(product):
        return None
    if lead not in (placed := placements((lead, *others), product)):
        return None
    inner = anchors(lead.anchors[0].body)
    return inner[0].family if inner else Direct(product, placed, target)


def _suits(product: Convolution) -> bool:
    """A single pixel is a product with few rows, which other schedules spread better."""
    form, of_bytes = product.form, levels_of(product) is not None
    inputs, outputs, depth = form.inputs, form.outputs, count(form.terms)
    if not (isinstance(inputs, int) and isinstance(outputs, int) and isinstance(depth, int)):
        return False
    return is_narrow(inputs, outputs, depth, form.phases, of_bytes=of_bytes) and count(form.pixels[1:]) != 1


def is_narrow(inputs: int, outputs: int, depth: int, phases: int, *, of_bytes: bool = False) -> bool:
    """Whether a convolution with so many channels in a group is one for this schedule."""
    has_few_outputs = outputs <= _FEW_OUTPUTS and outputs * phases <= _MOST_SUMS
    # Ordinary units multiply bytes no faster than floats, while a tile of bytes is a quarter of the work to fill.
    is_stem = inputs <= _STEM_INPUTS and outputs <= _STEM_OUTPUTS and phases == 1 and not of_bytes
    return (has_few_outputs or is_stem) and depth <= _SHALLOW


@dataclass(frozen=True)
class _Tile:
    """How many of each a thread takes. It takes all phases."""

    groups: int
    outputs: int
    pixels: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.groups, self.outputs, *self.pixels)

    def doubled(self, axis: int) -> "_Tile":
        return dataclasses.replace(self, pixels=tuple(n << (at == axis) for at, n in enumerate(self.pixels)))


class Direct(Schedule):
    threads = THREADS

    def __init__(self, product: Convolution, placed: Mapping[Store, Placement], target: Target) -> None:
        self.product, self._form, self._facts = product, product.form, target.facts
        self.name = "integer_direct" if product.dtype.is_integer() else "direct"
        self.outputs = [store.buffer for store in placed]
        self._extents = (self._form.groups, self._form.outputs, *self._form.pixels)
        self._terms = [extent for extent in self._form.terms if isinstance(extent, int)]
        self._width = WIDEST_ACCESS * 8 // product.dtype.bitwidth
        # A phase, a group, an output channel and a pixel, and where each store puts the sum for them.
        self._point = phase, group, output, *pixel = [loop_index("i", n) for n in (self._form.phases, *self._extents)]
        member = self._form.member(group, phase, output, pixel)
        self._places = {store: place(member) for store, place in placed.items()}
        store, place = next(iter(self._places.items()))
        self._channels_last = is_contiguous(flatten(place, store.tensor.shape), group if output == 0 else output)
        self._tile = self._grown(self._smallest_tile(), target.gpu.multiprocessors * _BUSY_THREADS)
        self._unrolled = self._unrolling()
        self.blocks = ceil_div(count(self._grid(self._tile)), THREADS)

    def _smallest_tile(self) -> _Tile:
        """One that stores whole vectors, and shares each input among a few output channels."""
        form, pixels = self._form, [1] * len(self._form.pixels)
        few = (
            self._width
            if self._channels_last and self._facts.decide(at_least(form.outputs, _FEW_OUTPUTS + 1))
            else _FEW_OUTPUTS
        )
        outputs = self._divisor(form.outputs, range(few, 0, -1))
        room = _MOST_SUMS // outputs // form.phases
        if self._channels_last:
            groups = self._divisor(form.groups, _halvings(min(self._width // outputs, room)))
            return _Tile(groups, outputs, tuple(pixels))
        pixels[-1] = self._divisor(form.pixels[-1], _halvings(min(self._width, room)))
        return _Tile(1, outputs, tuple(pixels))

    def _grown(self, tile: _Tile, wanted_threads: int) -> _Tile:
        """More pixels share more taps and weights, as long as there are threads enough to fill the GPU."""
        last = len(tile.pixels) - 1
        above = [last - 1] if last > 1 else []
        for axis in [last, last, *(above or [last])] if self._channels_last else above * 2:
            larger = tile.doubled(axis)
            wishes = (
                at_least(_MOST_SUMS, self._sums(larger)),
                at_least(self._form.pixels[axis], larger.pixels[axis]),
                at_least(count(self._grid(larger)), wanted_threads),
            )
            tile = larger if self._facts.decide_all(wishes) else tile
        return tile

    def _unrolling(self) -> list[int]:
        """How many taps of each axis, and last how many input channels, one pass of the loops covers."""
        terms, inputs = self._terms, len(self._terms) - 1
        channel = loop_index("channel", terms[-1])
        sample = self.product.image(0, 0, tuple(self._point[3:]), (*(taps // 2 for taps in terms[:-1]), channel))
        lengths = [1] * len(terms)
        lengths[inputs] = self._divisor(terms[-1], _halvings(self._width)) if walks_memory(sample, channel) else 1
        for axis in (*reversed(range(inputs)), inputs):
            room = _MOST_UNROLLED * lengths[axis] // (self._sums(self._tile) * math.prod(lengths))
            lengths[axis] = terms[axis] if terms[axis] <= room else lengths[axis]
        return lengths

    def _divisor(self, size: Size, candidates: Sequence[int]) -> int:
        return next((n for n in candidates if self._facts.decide(divisible(size, n))), 1)

    def _sums(self, tile: _Tile) -> int:
        return math.prod(tile.shape) * self._form.phases

    def _grid(self, tile: _Tile) -> list[Size]:
        return list(map(ceil_div, self._extents, tile.shape))

    def work(self) -> Work:
        product, tile, unrolled = self.product, self._tile, self._unrolled
        threads = count(self._grid(tile))
        passes = threads * (product.depth // math.prod(unrolled))
        inputs = tile.groups * unrolled[-1] * math.prod(map(self._positions_read, range(len(unrolled) - 1)))
        weights = tile.groups * tile.outputs * self._form.phases * math.prod(unrolled)
        matrix, row, column, k = (loop_index("i", extent) for extent in (*product.shape, product.depth))
        evaluations = [
            (image := product.left(matrix, row, k), passes * inputs),
            (product.right(matrix, k, column), passes * weights),
            *((store.sample, threads * self._sums(tile)) for store in self._places),
        ]
        flops = 2 * threads * self._sums(tile) * product.depth
        # Neighbouring threads take neighbouring groups or pixels, and each reads neighbouring channels together.
        along = [matrix] if self._channels_last and self._form.groups != 1 else [row]
        wasted = passes * inputs * unused_bytes(image, along + [k] * (unrolled[-1] > 1))
        wasted += threads * self._sums(tile) * unused_in_stores(self._elements(), self._leading_index())
        return Work(evaluations, given=[product], flops=flops, registers=self._sums(tile), wasted=wasted)

    def _leading_index(self) -> Size:
        """The one along which the first store is contiguous."""
        _, group, output, *pixel = self._point
        return (group if output == 0 else output) if self._channels_last else pixel[-1]

    def _elements(self) -> Iterator[tuple[Buffer, Size, Scalar]]:
        for store, place in self._places.items():
            yield store.buffer, flatten(place, store.tensor.shape), store.tensor.at(place)

    def _positions_read(self, axis: int) -> int:
        """Along one axis of the image, in one pass."""
        window, pixels, taps = self._form.windows[axis], self._tile.pixels[1 + axis], self._unrolled[axis]
        return len(
            {window.position(place, tap) - window.position(0, 0) for place in range(pixels) for tap in range(taps)}
        )

    def write(self, writer: Writer) -> None:
        product, source = self.product, writer.source
        source.line(f"const Index thread = block * {THREADS} + threadIdx.x;")
        source.line(f"if (thread >= {writer.index(count(self._grid(self._tile)))}) return;")
        corner = (0, *self._corner(writer))
        shifts = itertools.product(*map(range, (self._form.phases, *self._tile.shape)))
        sums = {tuple(map(operator.add, corner, shift)): source.fresh("sum") for shift in shifts}
        source.line(f"{TYPES[computed_as(product.dtype)]} {', '.join(f'{name} = 0' for name in sums.values())};")
        with self._passes(writer) as terms:
            factors = [
                (name, product.image(group, phase, tuple(pixel), term), product.weight(group, phase, output, term))
                for term in terms
                for (phase, group, output, *pixel), name in sums.items()
            ]
            # A phase of a transposed convolution may lack a tap.
            factors = [(name, a, b) for name, a, b in factors if not (is_constant(a, 0) and is_constant(b, 0))]
            bundling.preload(writer, (factor for _, a, b in factors for factor in (a, b)))
            for name, a, b in factors:
                source.line(f"{name} += {writer.value(a)} * {writer.value(b)};")
        self._write_epilogue(writer, sums)

    def _write_epilogue(self, writer: Writer, sums: Mapping[Index, str]) -> None:
        values: dict[tuple[Buffer, Size], Scalar] = {}
        for (store, place), (point, name) in itertools.product(self._places.items(), sums.items()):
            known = {each: at for each, at in zip(self._point, point, strict=True) if isinstance(each, Symbol)}
            index = tuple(substitute(position, known) for position in place)
            values[store.buffer, flatten(index, store.tensor.shape)] = store.tensor.at(index)
            for dot in anchors(store.tensor.at(index)):
                writer.source.remember(dot, name)
        bundling.store(writer, values)

    def _corner(self, writer: Writer) -> Index:
        """Where the thread's tile starts. Neighbouring threads write neighbouring memory."""
        grid, (images, *image) = self._grid(self._tile), range(2, len(self._extents))
        order = (images, *image, 0, 1) if self._channels_last else (images, 0, 1, *image)
        writer.bind(thread := loop_index("thread", count(grid)), "thread")
        tiles = dict(zip(order, unflatten(thread, [grid[axis] for axis in order]), strict=True))
        corner = []
        for axis, (extent, length) in enumerate(zip(self._extents, self._tile.shape, strict=True)):
            is_whole = extent % length == 0 or (axis == order[-1] and not self._channels_last)
            start = writer.index(tiles[axis])
            if is_whole:
                variable = loop_index("tile", extent // length)
            else:
                # The last tile moves back inside the image. Its neighbour stores the same values where they overlap.
                variable = loop_index("first", extent - length + 1)
                start = f"smaller(({start}) * {length}, {writer.index(extent - length)})"
            if not isinstance(variable, int):
                writer.bind(variable, writer.source.define("Index", "tile" if is_whole else "first", start))
            corner.append(variable * length if is_whole else variable)
        return tuple(corner)

    @contextlib.contextmanager
    def _passes(self, writer: Writer) -> Iterator[list[Index]]:
        """Opens the loops over what is not unrolled, and gives the terms that one pass covers."""
        with contextlib.ExitStack() as loops:
            digits = []
            for extent, length in zip(self._terms, self._unrolled, strict=True):
                step = loop_index("step", extent // length)
                if extent > length:
                    name = writer.source.fresh("step")
                    header = f"for (Index {name} = 0; {name} < {extent // length}; ++{name})"
                    loops.enter_context(writer.source.block(f'_Pragma("unroll 1") {header}'))
                    writer.bind(step, name)
                digits.append([step * length + shift for shift in range(length)])
            yield list(itertools.product(*digits))


def _halvings(most: int) -> list[int]:
    """The powers of two up to `most`, largest first."""
    return [1 << power for power in reversed(range(most.bit_length()))]
