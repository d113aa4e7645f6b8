"""A ResNet of bottleneck blocks, with batch normalization folded into the convolutions."""

from dataclasses import dataclass

import onnx_ir as ir

from models.synthetic.blocks import convolution
from models.synthetic.builder import Arrays, Builder, noise

_EXPANSION = 4


@dataclass(frozen=True, kw_only=True)
class ResNet:
    depths: tuple[int, ...]
    width: int
    image: int
    classes: int

    def build(self) -> ir.Model:
        g = Builder("resnet", opset=17)
        x = g.input("pixel_values", ["batch", 3, self.image, self.image])
        x = g.Relu(convolution(g, "stem", x, 3, self.width, [7, 7], stride=2, padding=3))
        x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
        channels = self.width
        for stage, depth in enumerate(self.depths):
            for block in range(depth):
                outputs = _EXPANSION * self.width << stage
                stride = 2 if stage > 0 and block == 0 else 1
                x, channels = _bottleneck(g, f"stage{stage}.{block}", x, channels, outputs, stride), outputs
        weight = g.weight("classifier.weight", self.classes, channels, deviation=channels**-0.5)
        logits = g.Gemm(g.Flatten(g.GlobalAveragePool(x)), weight, g.weight("classifier.bias", self.classes), transB=1)
        return g.finish({"logits": (logits, ["batch", self.classes])})

    def inputs(self, batch: int = 1) -> Arrays:
        return {"pixel_values": noise(batch, 3, self.image, self.image)}


def _bottleneck(g: Builder, name: str, x: ir.Value, inputs: int, outputs: int, stride: int) -> ir.Value:
    inner = outputs // _EXPANSION
    y = g.Relu(convolution(g, f"{name}.reduce", x, inputs, inner, [1, 1], stride=1, padding=0))
    y = g.Relu(convolution(g, f"{name}.mix", y, inner, inner, [3, 3], stride, padding=1))
    y = convolution(g, f"{name}.expand", y, inner, outputs, [1, 1], stride=1, padding=0)
    if inputs != outputs:
        x = convolution(g, f"{name}.shortcut", x, inputs, outputs, [1, 1], stride, padding=0)
    return g.Relu(g.Add(y, x))
