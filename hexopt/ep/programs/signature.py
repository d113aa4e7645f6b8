"""A partition's input sizes as symbols: which of them a program takes as variables, and which it has fixed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from hexopt.expr.size import Size, Symbol, Symbolic, substitute
from hexopt.ops import TensorInfo


def key_of(inputs: Iterable[TensorInfo]) -> list[Size]:
    """For each input: its rank, its dimensions and, if they are known, its values."""
    return [word for info in inputs for word in (len(info.shape), *info.shape, *(info.values or ()))]


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorInfo, ...]

    @classmethod
    def generalize(cls, declared: Sequence[ir.Value], actual: Sequence[TensorInfo]) -> Signature:
        """A new symbol for each size, unless the model declares it or it is special: an empty axis, a 0 or a -1.

        Dimensions that have one name and are equal now share a symbol, so a decoder's layers are lowered as one.
        """
        named: dict[tuple[str, Size], Size] = {}

        def variable(number: Size) -> Size:
            assert isinstance(number, int)
            symbol = Symbol("size", (1, math.inf))
            return symbol if number > 0 else -1 - symbol if number < -1 else number

        def dimension(hint: int | ir.SymbolicDim | None, number: Size) -> Size:
            if isinstance(hint, ir.SymbolicDim) and hint.value:
                return named.setdefault((hint.value, number), variable(number))
            return number if isinstance(hint, int) and hint == number else variable(number)

        def generalized(value: ir.Value, info: TensorInfo) -> TensorInfo:
            if info.values is not None:
                return TensorInfo(info.dtype, info.shape, tuple(map(variable, info.values)))
            fits = value.shape is not None and len(value.shape) == len(info.shape)
            hints = value.shape if value.shape and fits else [None] * len(info.shape)
            return TensorInfo(info.dtype, tuple(map(dimension, hints, info.shape)))

        return cls(tuple(map(generalized, declared, actual)))

    def replace(self, symbols: Mapping[Symbol, Size]) -> Signature:
        def each(sizes: tuple[Size, ...]) -> tuple[Size, ...]:
            return tuple(substitute(size, symbols) for size in sizes)

        return Signature(tuple(TensorInfo(i.dtype, each(i.shape), i.values and each(i.values)) for i in self.inputs))

    def sources(self, sizes: Sequence[Size], actual: Mapping[ir.Value, TensorInfo]) -> list[str]:
        """In words, the dimensions and the values that these sizes first come from. A 0 may be any empty axis."""
        symbols = {symbol for size in sizes if isinstance(size, Symbolic) for symbol in size.symbols}
        found = []
        for formal, (value, given) in zip(self.inputs, actual.items(), strict=True):
            for noun, words, numbers in (
                ("dimension", formal.shape, given.shape),
                ("element", formal.values or (), given.values or ()),
            ):
                for position, (word, number) in enumerate(zip(words, numbers, strict=True)):
                    is_empty = noun == "dimension" and word == 0 and 0 in sizes
                    if is_empty or (isinstance(word, Symbolic) and word.symbols & symbols):
                        found.append(f"{noun} {position} of input {value.name!r} ({number})")
                        symbols -= word.symbols if isinstance(word, Symbolic) else set()
        return found

    def bind(self, actual: Sequence[TensorInfo]) -> dict[Symbol, int] | None:
        """The value of each symbol, if these inputs are an instance of the signature."""
        pairs: list[tuple[Size, Size]] = []
        for formal, given in zip(self.inputs, actual, strict=True):
            sizes, numbers = ((*info.shape, *(info.values or ())) for info in (formal, given))
            if len(formal.shape) != len(given.shape) or len(sizes) != len(numbers):
                return None
            pairs += zip(sizes, numbers, strict=True)
        values: dict[Symbol, int] = {}
        for size, number in pairs:
            assert isinstance(number, int)
            # A symbol still stands where `generalize` put it, in one of these two forms.
            if isinstance(size, Symbol) and number > 0:
                values.setdefault(size, number)
            elif isinstance(negated := -1 - size, Symbol) and number < -1:
                values.setdefault(negated, -1 - number)
        return values if all(substitute(size, values) == number for size, number in pairs) else None
