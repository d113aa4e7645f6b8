"""MatMulNBits, held to ONNX Runtime's own kernel."""

import numpy as np
import pytest

import hexopt
from tests.harness import assert_close, cpu_session, feeds_for, op_types, optimized, parse, run_on_device


def arrays_of(name, columns, depth, bits, block, zeros=None, dtype=np.float32):
    generator, blocks = np.random.default_rng([columns, ord(name)]), -(-depth // block)
    arrays = {
        f"{name}_levels": generator.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8),
        f"{name}_scales": (generator.uniform(-1, 1, (columns, blocks)) / 2**bits / 4).astype(dtype),
    }
    if zeros == "packed":
        arrays[f"{name}_zeros"] = generator.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8)
    elif zeros == "float":
        arrays[f"{name}_zeros"] = generator.uniform(0, 2**bits, (columns, blocks)).astype(dtype)
    return arrays


def product(depth, bits, block, zeros=None, dtype="float", **further):
    arrays = arrays_of("w", 24, depth, bits, block, zeros, np.float16 if dtype == "float16" else np.float32)
    inputs = ["x", "w_levels", "w_scales", "w_zeros" * bool(zeros), *(n * (n in further) for n in ("groups", "bias"))]
    listed = ", ".join(inputs).rstrip(", ")
    text = f"""g ({dtype}[B,S,{depth}] x) => ({dtype}[B,S,24] y) {{
        y = com.microsoft.MatMulNBits<K={depth}, N=24, bits={bits}, block_size={block}>({listed})
    }}"""
    return parse(text, opset=17, **arrays, **further)


FORMS = {
    "int4": product(96, 4, 32),
    "int4_zeros_bias": product(96, 4, 32, "packed", bias=np.arange(24, dtype=np.float32)),
    "int4_ragged": product(72, 4, 16, "packed"),
    "int4_float_zeros": product(96, 4, 64, "float"),
    "int4_float16": product(256, 4, 128, "packed", "float16"),
    "int4_float16_ragged": product(75, 4, 32, "packed", "float16"),
    "int8": product(64, 8, 32),
    "int8_zeros": product(80, 8, 32, "packed"),
}


@pytest.mark.parametrize("model", FORMS.values(), ids=FORMS)
def test_becomes_one_fused_node_that_the_cpu_provider_runs(model):
    result, feed = optimized(model), feeds_for(model)
    assert op_types(result).count("FusedMatMul") == 1
    assert "MatMulNBits" not in op_types(result)
    assert_close(cpu_session(result).run(None, feed), cpu_session(model).run(None, feed))


@pytest.mark.device
@pytest.mark.parametrize("name", ["int4_zeros_bias", "int4_ragged", "int4_float16_ragged", "int4_float_zeros", "int8"])
def test_is_expanded_in_the_kernel(name):
    model = FORMS[name]
    result, feeds = optimized(model, precision="fp32"), [feeds_for(model, B=1, S=rows) for rows in (1, 11)]
    for feed, found in zip(feeds, run_on_device(result, *feeds), strict=True):
        assert_close(found, cpu_session(model).run(None, feed))
        (kernel,) = hexopt.plan(result, inputs=feed).kernels
        assert "compressed<Piece<" in kernel.source


def test_products_of_one_input_become_one():
    attributes = "K=64, bits=4, block_size=32"
    text = f"""g (float[M,64] x) => (float[M,16] a, float[M,8] b) {{
        a = com.microsoft.MatMulNBits<{attributes}, N=16>(x, p_levels, p_scales)
        b = com.microsoft.MatMulNBits<{attributes}, N=8>(x, q_levels, q_scales) }}"""
    model = parse(text, **arrays_of("p", 16, 64, 4, 32), **arrays_of("q", 8, 64, 4, 32))
    result, feed = optimized(model), feeds_for(model)
    assert hexopt.plan(result, inputs=feed).launches == 1
    assert_close(cpu_session(result).run(None, feed), cpu_session(model).run(None, feed))


def test_stays_for_the_target_onnx():
    assert op_types(optimized(FORMS["int4"], target="onnx")) == ["MatMulNBits"]


@pytest.mark.parametrize(
    "model",
    [product(64, 4, 32, groups=np.arange(64, dtype=np.int32) % 2), product(64, 2, 32)],
    ids=["permuted_groups", "two_bits"],
)
def test_an_unsupported_scheme_is_left_to_onnx_runtime(model):
    result, feed = optimized(model), feeds_for(model)
    assert op_types(result) == ["MatMulNBits"]
    (reason,) = hexopt.plan(result, inputs=feed).host_reasons
    assert "4 or 8 bits" in reason
