"""What `verify` and `plan` say of compressed weights."""

import numpy as np
import onnx
import pytest

import hexopt
from hexopt.kernels.products.compressed import Compressed
from tests.harness import assert_close, cpu_session, feeds_for, optimized, parse, random, run_on_device
from tests.passes.compression.test_compressing import LOSS, linear


@pytest.mark.parametrize("target", ["onnx", "cuda"])
@pytest.mark.parametrize("weights", LOSS)
def test_verify_allows_the_loss_that_rounding_explains(weights, target):
    found = hexopt.verify(linear(17), optimized(linear(17), weights=weights, target=target, opset=21))
    assert (found.ok, found.precision) == (True, "fp32")
    assert found.sensitivity == pytest.approx(found.relative_error, rel=0.01)
    assert any(f"has {weights} weights" in note for note in found.notes)


def test_verify_finds_a_wrong_scale():
    result = optimized(linear(), weights="int8", target="onnx")
    (scale,) = (each for each in result.graph.initializer if each.data_type == onnx.TensorProto.FLOAT)
    scale.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scale) * 1.05, scale.name))
    assert not hexopt.verify(linear(), result)


def test_verify_allows_nothing_for_weights_that_were_compressed_before():
    result = optimized(linear(), weights="int8", target="onnx")
    other = optimized(linear(weight=random(96, 40) * 1.001), weights="int8", target="onnx")
    assert not hexopt.verify(result, other)


@pytest.mark.device
def test_verify_holds_the_kernels_to_the_usual_bound(monkeypatch, tmp_path):
    result, feed = optimized(linear(), weights="int4"), feeds_for(linear())
    assert hexopt.verify(linear(), result, device="sim", inputs=feed)

    def with_a_wrong_scale(*arguments, write=Compressed.write):
        hook = "([&](auto... given) { auto origin = right(given...); origin.scale *= 1.02f; return origin; })"
        return write(*arguments).replace("(right)", hook)

    monkeypatch.setattr(Compressed, "write", with_a_wrong_scale)
    monkeypatch.setenv("HEXOPT_CACHE_DIR", str(tmp_path))  # or later sessions would find that kernel
    other = linear(weight=random(96, 40, seed=1))
    found = hexopt.verify(other, optimized(other, weights="int4", precision="fp32"), device="sim", inputs=feed)
    assert found.differences
    assert all("against its own run" in difference for difference in found.differences)


@pytest.mark.device
@pytest.mark.parametrize(("block", "is_slow"), [(8, True), (16, False)])
def test_plan_tells_of_blocks_that_are_too_small(block, is_slow):
    text = f"""g (float[M,32] x) => (float[M,24] y) {{
        w = DequantizeLinear<axis=0, block_size={block}>(levels, scale)
        y = MatMul(x, w) }}"""
    model = parse(text, levels=random(32, 24, dtype=np.int8), scale=random(32 // block, 24))
    result, feed = optimized(model), feeds_for(model)
    assert_close(*run_on_device(result, feed), cpu_session(model).run(None, feed))
    assert any("element by element" in note for note in hexopt.plan(result, inputs=feed).notes) == is_slow
