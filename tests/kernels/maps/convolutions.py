"""One convolution with an epilogue as a fused node, in either layout, and the same in float64."""

import itertools
from dataclasses import dataclass

import numpy as np

from tests.harness import parse, random
from tests.kernels.whole import as_one_node


@dataclass(frozen=True)
class Layer:
    """`relu(conv(x) + bias) + residual`, with channels counted for each group."""

    groups: int
    inputs: int
    outputs: int
    kernel: tuple[int, ...]
    stride: int = 1
    pad: int = 0
    dilation: int = 1
    transposed: bool = False
    layouts: tuple[str, str] = ("first", "first")  # where the channels are in the input and in the output
    dtype: type = np.float32

    @property
    def weights(self):
        a, b = (self.inputs, self.outputs) if self.transposed else (self.outputs, self.inputs)
        w = random(self.groups * a, b, *self.kernel) / np.sqrt(self.inputs * np.prod(self.kernel))
        return {"w": w.astype(self.dtype), "b": random(self.groups * self.outputs, dtype=self.dtype)}

    def model(self, precision="fp32", image=None):
        """The image is dynamic unless it is given."""
        axes = len(self.kernel)
        element = {np.float16: "float16", np.float32: "float", np.float64: "double"}[self.dtype]
        x, y = (
            f"{element}[{','.join(map(str, self._arranged(('N', self.groups * channels, *sizes), layout)))}]"
            for channels, sizes, layout in zip(
                (self.inputs, self.outputs), (image or "DHW"[:axes], "PQR"[:axes]), self.layouts, strict=True
            )
        )
        enter = [0, axes + 1, *range(1, axes + 1)] if self.layouts[0] == "last" else list(range(axes + 2))
        leave = list(self._arranged(range(axes + 2), self.layouts[1]))
        window = f"strides={[self.stride] * axes}, pads={[self.pad] * axes * 2}, dilations={[self.dilation] * axes}"
        text = f"""g ({x} x, {y} residual) => ({y} y) {{
            t = Transpose<perm={enter}>(x)
            c = Conv{"Transpose" * self.transposed}<group={self.groups}, {window}>(t, w, b)
            r = Relu(c)
            u = Transpose<perm={leave}>(r)
            y = Add(u, residual)
        }}"""
        return as_one_node(parse(text, **self.weights), precision)

    def shapes(self, images, *image):
        sizes = [
            (n - 1) * self.stride + reach - 2 * self.pad
            if self.transposed
            else (n + 2 * self.pad - reach) // self.stride + 1
            for n, reach in zip(image, [(taps - 1) * self.dilation + 1 for taps in self.kernel], strict=True)
        ]
        shapes = (images, self.groups * self.inputs, *image), (images, self.groups * self.outputs, *sizes)
        return list(map(self._arranged, shapes, self.layouts))

    def feed(self, *sizes):
        x, residual = self.shapes(*sizes)
        return {"x": random(*x, dtype=self.dtype), "residual": random(*residual, dtype=self.dtype, seed=1)}

    def reference(self, feed):
        x, residual = (
            np.moveaxis(array.astype(np.float64), -1 if layout == "last" else 1, 1)
            for array, layout in zip(feed.values(), self.layouts, strict=True)
        )
        w, b = (array.astype(np.float64) for array in self.weights.values())
        w = w.reshape(self.groups, -1, *w.shape[1:])
        x = x.reshape(len(x), self.groups, self.inputs, *x.shape[2:])
        y = np.zeros((len(x), self.groups, self.outputs, *residual.shape[2:]))
        # Each tap links every pixel of the coarser image to every `stride`th one of the finer, padded image.
        coarse, fine = (x, y) if self.transposed else (y, x)
        fine = np.pad(fine, [(0, 0)] * 3 + [(self.pad, self.pad)] * len(self.kernel))
        for tap in itertools.product(*map(range, self.kernel)):
            starts = zip((at * self.dilation for at in tap), coarse.shape[3:], strict=True)
            linked = fine[(..., *(slice(at, at + (n - 1) * self.stride + 1, self.stride) for at, n in starts))]
            if self.transposed:
                linked += np.einsum("ngi...,gio->ngo...", x, w[(..., *tap)])
            else:
                y += np.einsum("ngi...,goi->ngo...", linked, w[(..., *tap)])
        if self.transposed:
            y = fine[(..., *(slice(self.pad, self.pad + n) for n in y.shape[3:]))]
        result = np.maximum(y.reshape(residual.shape) + b.reshape(-1, *[1] * len(self.kernel)), 0) + residual
        return np.moveaxis(result, 1, -1) if self.layouts[1] == "last" else result

    @staticmethod
    def _arranged(shape, layout):
        images, channels, *image = shape
        return (images, *image, channels) if layout == "last" else (images, channels, *image)
