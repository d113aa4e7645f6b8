"""Snippets of quantized models, and what the passes for the GPU make of them before fusion."""

import re

import numpy as np

from tests.harness import cpu_session, op_types, optimized
from tests.kernels.products.quantized import levels
from tests.passes.snippets import snippet

UNFUSED = ("fuse", "pack_weights", "assign_layouts")
_SHORT = {"DQ": "DequantizeLinear", "Q": "QuantizeLinear", "DynamicQ": "DynamicQuantizeLinear"}


def spelled(text):
    return re.sub(r"\b(DQ|Q|DynamicQ)\b", lambda found: _SHORT[found[1]], text)


def weight(dtype, *shape, seed=0):
    """Of 7 bits, which no processor's integer products saturate on."""
    bounds = {"int8": (-63, 64), "uint8": (64, 192), "int32": (-5000, 5000)}[dtype]
    return f"`np.random.default_rng({seed}).integers(*{bounds}, {shape}, np.{dtype})`"


def steps(count, size=0.01):
    return f"`np.linspace({size / 2}, {size}, {count}, dtype=np.float32)`"


def u8(level):
    return f"`np.uint8({level})`"


def s8(level):
    return f"`np.int8({level})`"


def rewritten(inputs, body, *, target="cuda", opset=23, most_steps=0):
    """The result is held to the original, on inputs that take every level."""
    model = snippet(inputs, spelled(body), opset)
    result = optimized(model, target=target, skip=UNFUSED)
    before, feed = cpu_session(model), {}
    for seed, value in enumerate(before.get_inputs()):
        dtype, shape = value.type[len("tensor(") : -1], [n if isinstance(n, int) else 3 for n in value.shape]
        is_real = dtype.startswith("float")
        noise = np.random.default_rng(seed).standard_normal(shape)
        real = np.asarray(noise, np.float32 if dtype == "float" else np.float16)
        feed[value.name] = real if is_real else np.asarray(levels(dtype, *shape, seed=seed))
    for got, wanted in zip(cpu_session(result).run(None, feed), before.run(None, feed), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        assert len(np.unique(wanted)) > min(wanted.size // 4, 8), "the case saturates, so it shows nothing"
        allowed = 1e-5 * np.abs(wanted).max() if wanted.dtype.kind == "f" else most_steps
        np.testing.assert_allclose(got.astype(np.float64), wanted, rtol=0, atol=allowed)
    return model, result


def assert_becomes(inputs, body, expected, **options):
    """`expected` lists the operators that are left; None says that they are the ones that were there."""
    model, result = rewritten(inputs, body, **options)
    assert op_types(result) == (op_types(model) if expected is None else spelled(expected).split())
    return result
