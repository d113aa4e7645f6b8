"""Models that each exercise one kind of kernel, over a dynamic number of rows."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from models.synthetic.blocks import gelu, layer_norm, linear, rms_norm
from models.synthetic.builder import Arrays, Builder, noise


@dataclass(frozen=True)
class Kernel:
    rows: int
    width: int
    dtype: ir.DataType = ir.DataType.FLOAT

    def build(self) -> ir.Model:
        g = Builder(type(self).__name__, opset=17)
        dims: list[int | str] = ["rows", self.width]
        return g.finish({"y": (self._body(g, g.input("x", dims, self.dtype)), dims)}, self.dtype)

    def inputs(self, batch: int = 1) -> Arrays:
        return {"x": noise(batch * self.rows, self.width).astype(self.dtype.numpy())}

    def _body(self, g: Builder, x: ir.Value) -> ir.Value:
        raise NotImplementedError


class BiasGelu(Kernel):
    def _body(self, g: Builder, x: ir.Value) -> ir.Value:
        return gelu(g, g.Add(x, g.weight("bias", self.width)))


class Softmax(Kernel):
    def _body(self, g: Builder, x: ir.Value) -> ir.Value:
        return g.Softmax(x, axis=-1)


class ColumnSoftmax(Kernel):
    def _body(self, g: Builder, x: ir.Value) -> ir.Value:
        return g.Softmax(x, axis=0)


class CumSum(Kernel):
    def _body(self, g: Builder, x: ir.Value) -> ir.Value:
        return g.CumSum(x, 1)


class TopK(Kernel):
    """Keeps the 50 largest of each row where they are, as a sampler does, and zeroes the rest."""

    def _body(self, g: Builder, x: ir.Value) -> ir.Value:
        values, indices = g.several(2, "TopK", x, [50])
        return g.ScatterElements(g.Sub(x, x), indices, values, axis=1)


class LayerNorm(Kernel):
    def _body(self, g: Builder, x: ir.Value) -> ir.Value:
        return layer_norm(g, "norm", x, self.width)


class MatMul(Kernel):
    def _body(self, g: Builder, x: ir.Value) -> ir.Value:
        return g.MatMul(x, g.weight("weight", self.width, self.width, deviation=self.width**-0.5, dtype=self.dtype))


class QuantizedMatMul(Kernel):
    """In QDQ form. The weights take about 7 bits, since larger ones saturate on some processors."""

    def _body(self, g: Builder, x: ir.Value) -> ir.Value:
        def rounded(real: ir.Value, scale: float, zero: np.generic) -> ir.Value:
            parameters = scale, g.Constant(value=ir.tensor(np.asarray(zero)))
            return g.DequantizeLinear(g.QuantizeLinear(real, *parameters), *parameters)

        weight = g.weight("weight", self.width, self.width)
        return g.MatMul(rounded(x, 1 / 32, np.uint8(120)), rounded(weight, 0.01, np.int8(0)))


class GatedUnit(Kernel):
    """A decoder's feed-forward layer up to its last product."""

    def _body(self, g: Builder, x: ir.Value) -> ir.Value:
        normed = rms_norm(g, "norm", x, self.width)
        gate, up = (linear(g, name, normed, self.width, self.width, bias=False) for name in ("gate", "up"))
        return g.Mul(g.Mul(gate, g.Sigmoid(gate)), up)


class Attention(Kernel):
    """The rows are one sequence, which attends to itself in heads of 64."""

    def _body(self, g: Builder, x: ir.Value) -> ir.Value:
        heads = g.Transpose(g.Reshape(x, [0, self.width // 64, 64]), perm=[1, 0, 2])
        scores = g.Mul(g.MatMul(heads, g.Transpose(heads, perm=[0, 2, 1])), g.Cast(1 / 64, to=self.dtype))
        return g.Reshape(g.Transpose(g.MatMul(g.Softmax(scores, axis=-1), heads), perm=[1, 0, 2]), [0, self.width])


@dataclass(frozen=True)
class Convolution:
    """3×3, over channels-last float16 images: the form in which cuDNN is fastest."""

    images: int
    side: int
    channels: int

    def build(self) -> ir.Model:
        g, dtype = Builder("Convolution", opset=17), ir.DataType.FLOAT16
        dims: list[int | str] = ["images", self.side, self.side, self.channels]
        weight = g.weight("weight", self.channels, self.channels, 3, 3, deviation=self.channels**-0.5 / 3, dtype=dtype)
        y = g.Conv(g.Transpose(g.input("x", dims, dtype), perm=[0, 3, 1, 2]), weight, pads=[1, 1, 1, 1])
        return g.finish({"y": (g.Transpose(y, perm=[0, 2, 3, 1]), dims)}, dtype)

    def inputs(self, batch: int = 1) -> Arrays:
        return {"x": noise(batch * self.images, self.side, self.side, self.channels).astype(np.float16)}
