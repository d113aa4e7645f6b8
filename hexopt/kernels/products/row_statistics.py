"""A norm inside a tiled product: each block first reduces its own rows of the left operand, and keeps the results.

The operand's hook then reads them from shared memory, so the product sees the numbers that a launch of the norm would
have stored. Every block across repeats that work, which pays only in a small grid.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.anchors import Contraction, Reduce, anchors
from hexopt.expr.index import loop_index
from hexopt.expr.scalar import DATA, Apply, Buffer, Load, Scalar, walk
from hexopt.expr.size import Size, variables
from hexopt.kernels.memory.access import bytes_of
from hexopt.kernels.products.tilings import Tiling
from hexopt.kernels.reductions.teams import fold_share
from hexopt.kernels.schedule import Work
from hexopt.kernels.writing.spelling import TYPES, combiner
from hexopt.kernels.writing.writer import Writer

_MOST_VALUES = 4  # for each row


class Statistics:
    def __init__(self, product: Contraction, matrix: Size, tiling: Tiling) -> None:
        self._product, self._matrix, self._tiling = product, matrix, tiling
        self._row, self._k = loop_index("row", product.rows), loop_index("k", product.depth)
        self._sample = product.left(matrix, self._row, self._k)
        self._reductions = anchors(self._sample, nested=True)
        self._values = self._values_of(self._row)
        self._table = Buffer("statistics", DataType.FLOAT, tiling.rows * len(self._values))
        self._team = tiling.threads // tiling.rows

    @property
    def are_of_rows(self) -> bool:
        """Whether there are reductions, and each runs along one whole row."""
        known = {*variables(self._matrix), *variables(self._row), DATA}
        return (
            0 < len(self._values) <= _MOST_VALUES
            and all(value.dtype == DataType.FLOAT for value in self._values)
            and all(isinstance(each, Reduce) and each.variables <= known for each in self._reductions)
            and all(each.loop.extent == self._product.depth for each in self._reductions)
            and not anchors(self._element(self._matrix, self._row, self._k))
        )

    @property
    def product(self) -> Contraction:
        """The same product, whose left operand reads the results."""
        return replace(self._product, left=self._element)

    @property
    def shared_bytes(self) -> int:
        return self._tiling.rows * len(self._values) * bytes_of(self._table.dtype)

    @property
    def operations(self) -> int:
        """For each element of a row, in all the passes over it."""
        passes = [(self._sample, self._k), *((each.body, each.loop.variable) for each in self._reductions)]
        varying = sum(k in part.variables for root, k in passes for part in walk(root, loops=False))
        return varying + len(self._reductions)

    def _values_of(self, row: Size) -> list[Scalar]:
        """The largest parts of an element that hold a reduction and are the same all along the row."""

        @functools.cache
        def visit(part: Scalar) -> tuple[Scalar, ...]:
            if not anchors(part):
                return ()
            if self._k not in part.variables:
                return (part,)
            return (
                tuple(dict.fromkeys(v for each in part.operands for v in visit(each)))
                if isinstance(part, Apply)
                else ()
            )

        return list(visit(self._product.left(self._matrix, row, self._k)))

    def _element(self, matrix: Size, row: Size, k: Size) -> Scalar:
        first = row % self._tiling.rows * len(self._values)
        loads = {value: scalar.load(self._table, first + n) for n, value in enumerate(self._values_of(row))}

        @functools.cache
        def visit(part: Scalar) -> Scalar:
            if part in loads:
                return loads[part]
            return scalar.rebuilt(part, tuple(map(visit, part.operands))) if isinstance(part, Apply) else part

        return visit(self._product.left(matrix, row, k))

    def added_to(self, work: Work, blocks: Size) -> Work:
        terms = blocks * self._tiling.rows * self._product.depth
        evaluations = [*((each.body, terms) for each in self._reductions), *((v, blocks) for v in self._values)]
        return replace(
            work,
            evaluations=[*work.evaluations, *evaluations],
            given=[*work.given, *(each.family for each in self._reductions)],
            flops=work.flops + terms * len(self._reductions),
        )

    def write(self, writer: Writer) -> None:
        source, team = writer.source, self._team
        writer.share(self._table)
        for parameter in self._parameters():
            source.line(f"warm<{parameter.length * bytes_of(parameter.dtype)}>({writer.pointer(parameter)});")
        with writer.apart(f"/* {team} threads reduce each row. */"):
            writer.fold = functools.partial(self._fold, writer)
            source.line(f"const Index team = threadIdx.x / {team}, member = threadIdx.x % {team};")
            writer.bind(self._row, source.define("Index", "row", "smaller(matmul.first_row + team, matmul.rows - 1)"))
            for number, value in enumerate(map(writer.value, self._values)):
                source.line(f"if (member == 0) statistics[team * {len(self._values)} + {number}] = {value};")
        source.line("__syncthreads();")

    def _parameters(self) -> Iterator[Buffer]:
        """A gain or a bias. Each step of the product would otherwise wait for its part of them."""
        loads = (part for part in walk(self._sample, loops=False) if isinstance(part, Load))
        for buffer in dict.fromkeys(load.buffer for load in loads if load.variables == variables(self._k)):
            if isinstance(buffer.length, int) and buffer.length == self._product.depth and buffer.dtype.bitwidth >= 8:
                yield buffer

    def _fold(self, writer: Writer, reduction: Reduce) -> str:
        source, dtype, combine = writer.source, reduction.dtype, reduction.family.combine
        partial = fold_share(writer, reduction, bytes_of(self._product.dtype), "member", str(self._team), "unroll 8")
        return source.define(
            TYPES[dtype], "folded", f"fold_team<{self._team}, 1>({partial}, {combiner(combine, dtype)})"
        )
