"""The zoo's architectures as one would write them in PyTorch, over the weights of the ONNX model.

A lone product is a call of cuBLAS, a lone convolution one of cuDNN, and attention is PyTorch's fused kernel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch.nn import functional

from models.synthetic import Architecture, kernels
from models.synthetic.blocks import EPSILON
from models.synthetic.builder import Arrays
from models.synthetic.encoders import Bert, Encoder, Vit, WhisperEncoder
from models.synthetic.resnet import ResNet

Tensor = Any  # PyTorch is no dependency, so its types may be missing when this file is checked


def tensor_on(device: str, array: Any, precision: str) -> Tensor:
    tensor = torch.from_numpy(np.array(array)).to(device)
    return tensor.half() if precision == "fp16" and tensor.is_floating_point() else tensor


class Layers:
    def __init__(self, model: ir.Model, device: str, precision: str) -> None:
        weights = {name: tensor_on(device, v.const_value, precision) for name, v in model.graph.initializers.items()}
        self.weights = {
            name: weight.contiguous(memory_format=torch.channels_last) if weight.ndim == 4 else weight
            for name, weight in weights.items()
        }

    def parameters(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def linear(self, name: str, x: Tensor) -> Tensor:
        weight, bias = self.parameters(name)
        return functional.linear(x, weight.T, bias)

    def convolution(self, name: str, x: Tensor, stride: int = 1) -> Tensor:
        weight, bias = self.parameters(name)
        return functional.conv2d(x, weight, bias, stride, padding=weight.shape[-1] // 2)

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


def resnet(sizes: ResNet, nn: Layers, pixels: Tensor) -> Tensor:
    x = nn.convolution("stem", pixels.contiguous(memory_format=torch.channels_last), stride=2).relu()
    x = functional.max_pool2d(x, 3, stride=2, padding=1)
    for stage, depth in enumerate(sizes.depths):
        for block in range(depth):
            name, stride = f"stage{stage}.{block}", 2 if stage > 0 and block == 0 else 1
            y = nn.convolution(f"{name}.mix", nn.convolution(f"{name}.reduce", x).relu(), stride).relu()
            x = nn.convolution(f"{name}.shortcut", x, stride) if block == 0 else x
            x = (nn.convolution(f"{name}.expand", y) + x).relu()
    return functional.linear(x.mean((2, 3)), *nn.parameters("classifier"))


def convolution(sizes: kernels.Convolution, nn: Layers, x: Tensor) -> Tensor:
    return functional.conv2d(x.permute(0, 3, 1, 2), nn.weights["weight"], padding=1).permute(0, 2, 3, 1)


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
    kernels.Convolution: convolution,
    ResNet: resnet,
    Bert: bert,
    Vit: vit,
    WhisperEncoder: whisper_encoder,
}


LIBRARIES = {kernels.MatMul: "cuBLAS", kernels.Convolution: "cuDNN", kernels.Attention: "fused attention"}


@dataclass(frozen=True)
class Baseline:
    """One inference, on inputs that are already on the device."""

    name: str
    forward: Callable[..., Tensor]
    inputs: list[Tensor]

    def __call__(self) -> Tensor:
        with torch.inference_mode():
            return self.forward(*self.inputs)

    def compiled(self) -> "Baseline":
        """With CUDA graphs, which then need not copy the inputs. On the CPU it is only traced, as a test."""
        if self.inputs[0].is_cuda:
            for tensor in self.inputs:
                torch._dynamo.mark_static_address(tensor)
        options: dict[str, Any] = {"mode": "reduce-overhead"} if self.inputs[0].is_cuda else {"backend": "eager"}
        forward = torch.compile(self.forward, fullgraph=True, dynamic=False, **options)

        def step(*inputs: Tensor) -> Tensor:
            if inputs[0].is_cuda:
                torch.compiler.cudagraph_mark_step_begin()
            return forward(*inputs)

        return Baseline("torch.compile", step, self.inputs)


def baseline(
    architecture: Architecture, model: ir.Model, feed: Arrays, device: str, precision: str = "tf32"
) -> Baseline | None:
    """In eager mode, if the architecture has an equivalent here."""
    if (forward := FORWARD.get(type(architecture))) is None:
        return None
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.benchmark = True
    layers, inputs = Layers(model, device, precision), [tensor_on(device, each, precision) for each in feed.values()]
    name = LIBRARIES.get(type(architecture), "eager")
    return Baseline(name, lambda *tensors: forward(architecture, layers, *tensors), inputs)
