"""A MobileNetV3: inverted residual blocks with depthwise convolutions, squeeze-and-excite gates and hard-swish."""

from dataclasses import dataclass
from typing import NamedTuple

import onnx_ir as ir

from models.synthetic.blocks import convolution, linear
from models.synthetic.builder import Arrays, Builder, noise

_HEAD_EXPANSION = 6
_GAIN = 1.6  # makes up for the activations and the gates, or the biases would drown the image


class Block(NamedTuple):
    kernel: int
    inner: int
    outputs: int
    stride: int
    gated: bool
    hard_swish: bool


LARGE = (
    Block(3, 16, 16, 1, False, False),
    Block(3, 64, 24, 2, False, False),
    Block(3, 72, 24, 1, False, False),
    Block(5, 72, 40, 2, True, False),
    *[Block(5, 120, 40, 1, True, False)] * 2,
    Block(3, 240, 80, 2, False, True),
    Block(3, 200, 80, 1, False, True),
    *[Block(3, 184, 80, 1, False, True)] * 2,
    Block(3, 480, 112, 1, True, True),
    Block(3, 672, 112, 1, True, True),
    Block(5, 672, 160, 2, True, True),
    *[Block(5, 960, 160, 1, True, True)] * 2,
)


@dataclass(frozen=True, kw_only=True)
class MobileNet:
    blocks: tuple[Block, ...]
    stem: int
    features: int
    image: int
    classes: int

    def build(self) -> ir.Model:
        g = Builder("mobilenet", opset=17)
        x = g.input("pixel_values", ["batch", 3, "height", "width"])
        x, channels = g.HardSwish(convolution(g, "stem", x, 3, self.stem, [3, 3], stride=2, padding=1)), self.stem
        for number, block in enumerate(self.blocks):
            x, channels = _inverted_residual(g, f"block{number}", x, channels, block), block.outputs
        widest = _HEAD_EXPANSION * channels
        x = g.Flatten(g.GlobalAveragePool(g.HardSwish(_pointwise(g, "head", x, channels, widest, gain=2 * _GAIN))))
        x = g.HardSwish(linear(g, "features", x, widest, self.features))
        return g.finish({"logits": (linear(g, "classifier", x, self.features, self.classes), ["batch", self.classes])})

    def inputs(self, batch: int = 1) -> Arrays:
        return {"pixel_values": noise(batch, 3, self.image, self.image)}


def _pointwise(g: Builder, name: str, x: ir.Value, inputs: int, outputs: int, gain: float = _GAIN) -> ir.Value:
    return convolution(g, name, x, inputs, outputs, [1, 1], stride=1, padding=0, gain=gain)


def _inverted_residual(g: Builder, name: str, x: ir.Value, inputs: int, block: Block) -> ir.Value:
    activate, inner = g.HardSwish if block.hard_swish else g.Relu, block.inner
    y = x if inner == inputs else activate(_pointwise(g, f"{name}.expand", x, inputs, inner))
    kernel, padding = [block.kernel] * 2, block.kernel // 2
    y = activate(convolution(g, f"{name}.depthwise", y, inner, inner, kernel, block.stride, padding, inner, _GAIN))
    if block.gated:
        squeezed = -(-inner // 32) * 8
        gate = g.Relu(_pointwise(g, f"{name}.squeeze", g.GlobalAveragePool(y), inner, squeezed))
        y = g.Mul(y, g.HardSigmoid(_pointwise(g, f"{name}.excite", gate, squeezed, inner), alpha=1 / 6))
    y = _pointwise(g, f"{name}.project", y, inner, block.outputs, gain=1)
    return g.Add(y, x) if block.stride == 1 and inputs == block.outputs else y
