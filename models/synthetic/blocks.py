"""The layers that the architectures share, in longhand. Weights are scaled to keep activations near 1."""

import math

import numpy as np
import onnx_ir as ir

from models.synthetic.builder import Builder

EPSILON = 1e-5
MASKED = float(np.finfo(np.float32).min)


def linear(g: Builder, name: str, x: ir.Value, inputs: int, outputs: int, *, bias: bool = True) -> ir.Value:
    product = g.MatMul(x, g.weight(f"{name}.weight", inputs, outputs, deviation=inputs**-0.5))
    return g.Add(g.weight(f"{name}.bias", outputs), product) if bias else product


def convolution(
    g: Builder,
    name: str,
    x: ir.Value,
    inputs: int,
    outputs: int,
    kernel: list[int],
    stride: int,
    padding: int,
    groups: int = 1,
    gain: float = 1,
) -> ir.Value:
    inputs //= groups
    deviation = gain * (inputs * math.prod(kernel)) ** -0.5
    weight = g.weight(f"{name}.weight", outputs, inputs, *kernel, deviation=deviation)
    window = {"kernel_shape": kernel, "strides": [stride] * len(kernel), "pads": [padding] * 2 * len(kernel)}
    return g.Conv(x, weight, g.weight(f"{name}.bias", outputs), **window, **({"group": groups} if groups > 1 else {}))


def layer_norm(g: Builder, name: str, x: ir.Value, width: int) -> ir.Value:
    scale, bias = g.weight(f"{name}.weight", width, mean=1), g.weight(f"{name}.bias", width)
    if g.opset >= 17:
        return g.LayerNormalization(x, scale, bias, axis=-1, epsilon=EPSILON)
    centred = g.Sub(x, g.mean(x))
    deviation = g.Sqrt(g.Add(g.mean(g.Pow(centred, 2.0)), EPSILON))
    return g.Add(g.Mul(g.Div(centred, deviation), scale), bias)


def rms_norm(g: Builder, name: str, x: ir.Value, width: int) -> ir.Value:
    inverse = g.Reciprocal(g.Sqrt(g.Add(g.mean(g.Pow(x, 2.0)), EPSILON)))
    return g.Mul(g.weight(f"{name}.weight", width, mean=1), g.Mul(x, inverse))


def gelu(g: Builder, x: ir.Value) -> ir.Value:
    if g.opset >= 20:
        return g.Gelu(x)
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, math.sqrt(2))), 1.0)), 0.5)


def split_heads(g: Builder, x: ir.Value, heads: int, head_size: int) -> ir.Value:
    """[batch, sequence, width] to [batch, head, sequence, head_size]."""
    return g.Transpose(g.Reshape(x, g.shape(g.size(x, 0), g.size(x, 1), heads, head_size)), perm=[0, 2, 1, 3])


def additive_mask(g: Builder, attention_mask: ir.Value) -> ir.Value:
    """Ones and zeros of shape [batch, keys] to what is added to the scores."""
    kept = g.Cast(g.unsqueeze(attention_mask, 1, 2), to=ir.DataType.FLOAT)
    return g.Mul(g.Sub(1.0, kept), MASKED)


def attend(
    g: Builder, query: ir.Value, key: ir.Value, value: ir.Value, mask: ir.Value | None, heads: int, head_size: int
) -> ir.Value:
    """Attention over split heads, which it joins again."""
    scores = g.Div(g.MatMul(query, g.Transpose(key, perm=[0, 1, 3, 2])), math.sqrt(head_size))
    weights = g.Softmax(scores if mask is None else g.Add(scores, mask), axis=3)
    context = g.Transpose(g.MatMul(weights, value), perm=[0, 2, 1, 3])
    return g.Reshape(context, g.shape(g.size(context, 0), g.size(context, 1), heads * head_size))
