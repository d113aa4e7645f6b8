"""The orders in which weights are stored, and the way back from each."""

import math
from dataclasses import dataclass

import numpy as np

from hexopt.graph.wrapping import Step, Steps, inverted, transposing
from hexopt.kernels.gpu import WIDEST_ACCESS
from hexopt.kernels.products.epilogue import GRANULE

_LINE_BYTES = 128  # of a column in a tile: a cache line, and the depth of one stage of a product's pipeline


@dataclass(frozen=True)
class Packing:
    """A weight is seen as lines, which are padded to whole 128-bit chunks and cut into tiles.

    It is stored as `[tiles of lines, tiles along a line, lines in a tile, elements of a line in a tile]`. A tile is 8
    lines of 128 bytes, or the largest part of that which divides the weight, so a line grows by less than one chunk.
    """

    shape: tuple[int, ...]  # as the operator takes it
    itemsize: int
    across: tuple[int, ...]  # the axes that number the lines
    along: tuple[int, ...]  # those that run along a line

    @property
    def lines(self) -> int:
        return math.prod(self.shape[axis] for axis in self.across)

    @property
    def length(self) -> int:
        return math.prod(self.shape[axis] for axis in self.along)

    @property
    def padded_length(self) -> int:
        return self.length + -self.length % (WIDEST_ACCESS // self.itemsize)

    @property
    def padding_bytes(self) -> int:
        return self.lines * (self.padded_length - self.length) * self.itemsize

    @property
    def stored_shape(self) -> tuple[int, ...]:
        lines, length = math.gcd(self.lines, GRANULE), math.gcd(self.padded_length, _LINE_BYTES // self.itemsize)
        return self.lines // lines, self.padded_length // length, lines, length

    def pack(self, weight: np.ndarray) -> np.ndarray:
        matrix = weight.transpose(*self.across, *self.along).reshape(self.lines, self.length)
        if self.padding_bytes:
            matrix = np.concatenate([matrix, np.zeros((self.lines, self.padded_length - self.length), weight.dtype)], 1)
        down, along, lines, length = self.stored_shape
        return matrix.reshape(down, lines, along, length).transpose(0, 2, 1, 3)

    def unpacking(self) -> Steps:
        order, steps = (*self.across, *self.along), transposing((0, 2, 1, 3))
        if self.padding_bytes:
            steps += Step("Reshape", ((self.lines, self.padded_length),)), Step("Slice", ((0,), (self.length,), (1,)))
        return (*steps, Step("Reshape", (tuple(self.shape[axis] for axis in order),)), *transposing(inverted(order)))
