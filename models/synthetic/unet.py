"""A U-Net for images of any height and width, which goes up by transposed convolutions and by resizing in turn."""

from dataclasses import dataclass

import onnx_ir as ir

from models.synthetic.blocks import convolution
from models.synthetic.builder import Arrays, Builder, noise


@dataclass(frozen=True, kw_only=True)
class UNet:
    levels: int
    depth: int  # convolutions in a block
    width: int
    classes: int
    image: tuple[int, int]  # each a multiple of 2 ** levels

    def build(self) -> ir.Model:
        g = Builder("unet", opset=17)
        x = self._block(g, "stem", g.input("image", ["batch", 3, "height", "width"]), 3, self.width)
        skipped = []
        for level in range(self.levels):
            skipped.append(x)
            x = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
            x = self._block(g, f"down{level}", x, self.width << level, 2 * self.width << level)
        for level in reversed(range(self.levels)):
            name, channels = f"up{level}", self.width << level
            if level % 2:
                weight = g.weight(f"{name}.weight", 2 * channels, channels, 2, 2, deviation=channels**-0.5)
                x = g.ConvTranspose(x, weight, g.weight(f"{name}.bias", channels), kernel_shape=[2, 2], strides=[2, 2])
            else:
                x = convolution(g, name, x, 2 * channels, channels, [1, 1], stride=1, padding=0)
                x = g.Resize(x, None, [1.0, 1.0, 2.0, 2.0], mode="linear")
            x = self._block(g, name, g.Concat(skipped[level], x, axis=1), 2 * channels, channels)
        logits = convolution(g, "head", x, self.width, self.classes, [1, 1], stride=1, padding=0)
        return g.finish({"logits": (logits, ["batch", self.classes, "height", "width"])})

    def inputs(self, batch: int = 1) -> Arrays:
        return {"image": noise(batch, 3, *self.image)}

    def _block(self, g: Builder, name: str, x: ir.Value, inputs: int, outputs: int) -> ir.Value:
        for number in range(self.depth):
            channels = outputs if number else inputs
            x = g.Relu(convolution(g, f"{name}.{number}", x, channels, outputs, [3, 3], stride=1, padding=1))
        return x
