"""The zoo's architectures as one would write them in eager PyTorch, over the weights of the ONNX model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch.nn import functional

from models.synthetic import Architecture, kernels
from models.synthetic.blocks import EPSILON
from models.synthetic.builder import Arrays
from models.synthetic.encoders import Bert, Encoder, Vit, WhisperEncoder

Tensor = Any  # PyTorch is no dependency, so its types may be missing when this file is checked


class Layers:
    def __init__(self, model: ir.Model, device: str) -> None:
        self.weights = {
            name: torch.from_numpy(np.array(value.const_value)).to(device)
            for name, value in model.graph.initializers.items()
        }

    def parameters(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def linear(self, name: str, x: Tensor) -> Tensor:
        weight, bias = self.parameters(name)
        return functional.linear(x, weight.T, bias)

    def norm(self, name: str, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], *self.parameters(name), eps=EPSILON)

    def attention(self, name: str, x: Tensor, heads: int, mask: Tensor | None = None) -> Tensor:
        query, key, value = (
            self.linear(f"{name}.{role}", x).unflatten(-1, (heads, -1)).transpose(1, 2)
            for role in ("query", "key", "value")
        )
        context = functional.scaled_dot_product_attention(query, key, value, mask)
        return self.linear(f"{name}.output", context.transpose(1, 2).flatten(2))

    def feed_forward(self, name: str, x: Tensor) -> Tensor:
        return self.linear(f"{name}.down", functional.gelu(self.linear(f"{name}.up", x)))

    def pre_norm_layers(self, encoder: Encoder, x: Tensor) -> Tensor:
        for name in encoder.layer_names():
            x = x + self.attention(name, self.norm(f"{name}.norm1", x), encoder.heads)
            x = x + self.feed_forward(name, self.norm(f"{name}.norm2", x))
        return self.norm("norm", x)


def bert(sizes: Bert, nn: Layers, ids: Tensor, attention_mask: Tensor, types: Tensor) -> Tensor:
    x = nn.weights["words"][ids] + nn.weights["types"][types] + nn.weights["positions"][: ids.shape[1]]
    x, mask = nn.norm("norm", x), attention_mask.bool()[:, None, None, :]
    for name in sizes.layer_names():
        x = nn.norm(f"{name}.norm1", x + nn.attention(name, x, sizes.heads, mask))
        x = nn.norm(f"{name}.norm2", x + nn.feed_forward(name, x))
    return x


def vit(sizes: Vit, nn: Layers, pixels: Tensor) -> Tensor:
    x = functional.conv2d(pixels, *nn.parameters("patches"), stride=sizes.patch).flatten(2).transpose(1, 2)
    x = torch.cat([nn.weights["class_token"].expand(len(x), 1, -1), x], dim=1) + nn.weights["positions"]
    return nn.linear("classifier", nn.pre_norm_layers(sizes, x)[:, 0])


def whisper_encoder(sizes: WhisperEncoder, nn: Layers, x: Tensor) -> Tensor:
    x = functional.gelu(functional.conv1d(x, *nn.parameters("conv1"), padding=1))
    x = functional.gelu(functional.conv1d(x, *nn.parameters("conv2"), stride=2, padding=1))
    return nn.pre_norm_layers(sizes, x.transpose(1, 2) + nn.weights["positions"])


def gated_unit(sizes: kernels.GatedUnit, nn: Layers, x: Tensor) -> Tensor:
    x = functional.rms_norm(x, x.shape[-1:], nn.weights["norm.weight"], EPSILON)
    return functional.silu(x @ nn.weights["gate.weight"]) * (x @ nn.weights["up.weight"])


def self_attention(sizes: kernels.Attention, nn: Layers, x: Tensor) -> Tensor:
    heads = x.unflatten(-1, (-1, 64)).transpose(0, 1)[None]
    return functional.scaled_dot_product_attention(heads, heads, heads, scale=1 / 64)[0].transpose(0, 1).flatten(1)


FORWARD: dict[type, Callable[..., Tensor]] = {
    kernels.BiasGelu: lambda sizes, nn, x: functional.gelu(x + nn.weights["bias"]),
    kernels.Softmax: lambda sizes, nn, x: x.softmax(-1),
    kernels.ColumnSoftmax: lambda sizes, nn, x: x.softmax(0),
    kernels.CumSum: lambda sizes, nn, x: x.cumsum(1),
    kernels.TopK: lambda sizes, nn, x: torch.zeros_like(x).scatter_(1, *x.topk(50)[::-1]),
    kernels.LayerNorm: lambda sizes, nn, x: nn.norm("norm", x),
    kernels.MatMul: lambda sizes, nn, x: x @ nn.weights["weight"],
    kernels.GatedUnit: gated_unit,
    kernels.Attention: self_attention,
    Bert: bert,
    Vit: vit,
    WhisperEncoder: whisper_encoder,
}


def baseline(
    architecture: Architecture, model: ir.Model, feed: Arrays, device: str, precision: str = "tf32"
) -> Callable[[], Tensor] | None:
    """One inference on inputs that are already on `device`, if the architecture has an equivalent here."""
    if type(architecture) not in FORWARD:
        return None
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    inputs = [torch.from_numpy(array).to(device) for array in feed.values()]
    return partial(FORWARD[type(architecture)], architecture, Layers(model, device), *inputs)
