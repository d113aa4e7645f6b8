"""The geometry of a transposed convolution, which spreads each input over a window of outputs."""

import dataclasses
import math
from dataclasses import dataclass

from hexopt.expr import scalar
from hexopt.expr.scalar import Scalar
from hexopt.expr.size import Size, ceil_div, is_nonnegative, maximum
from hexopt.ops.tensor import Unsupported
from hexopt.ops.window import SAME, Spot, Window


@dataclass(frozen=True)
class Spread:
    """One axis.

    Output `place * stride + phase` gets only every `period`th tap, so each phase is a small ordinary convolution.
    """

    window: Window  # whose extent is the input's, and whose padding is cut from the output
    length: Size

    @property
    def places(self) -> Size:
        return ceil_div(self.length, self.window.stride)

    @property
    def period(self) -> int:
        return self.window.stride // math.gcd(self.window.stride, self.window.dilation)

    @property
    def of_a_phase(self) -> Window:
        """Without its padding, which differs from phase to phase."""
        apart = self.period * self.window.dilation // self.window.stride
        return Window(self.window.extent, ceil_div(self.window.taps, self.period), 1, apart, 0, 0)

    @property
    def phases_read_alike(self) -> bool:
        window = self.window
        even = window.taps % window.stride == 0 and window.before % window.stride == 0
        return window.stride == 1 or (even and window.dilation == 1)

    def tap(self, phase: Size, step: Size) -> Spot:
        return Spot(self._first_tap(phase) + step * self.period, self.window.taps, below=False)

    def source(self, place: Size, phase: Size, step: Size) -> Spot:
        window, shifted = self.window, phase + self.window.before
        behind = (shifted % window.stride - self._first_tap(phase) * window.dilation) // window.stride
        return Spot(place + shifted // window.stride + behind - step * self.of_a_phase.dilation, window.extent)

    def tests(self, phase: Size, step: Size) -> list[Scalar]:
        """Whether the tap exists, and falls on this phase."""
        missed = (phase + self.window.before) % (self.window.stride // self.period)
        return [*self.tap(phase, step).tests, scalar.is_below(missed, 1)]

    def _first_tap(self, phase: Size) -> Size:
        common = self.window.stride // self.period
        inverse = pow(self.window.dilation // common, -1, self.period)
        return (phase + self.window.before) // common * inverse % self.period


def spread(window: Window, extra: int, wanted: Size | None, auto_pad: str) -> Spread:
    """`extra` is the output padding, and `wanted` the length of the output if the node states it."""
    whole = (window.extent - 1) * window.stride + window.reach + extra
    if wanted is None and auto_pad in SAME:
        if not is_nonnegative(whole - (wanted := window.extent * window.stride)):
            raise Unsupported("automatic padding whose result ONNX and ONNX Runtime size differently")
    elif wanted is None:
        return Spread(window, whole - window.before - window.after)
    cut = maximum(whole - wanted, 0)
    before = (cut + (auto_pad != "SAME_UPPER")) // 2
    return Spread(dataclasses.replace(window, before=before, after=cut - before), wanted)
