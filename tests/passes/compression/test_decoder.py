"""A small decoder, compressed by hexopt and by ONNX Runtime's own tool."""

import functools

import onnx
import pytest

import hexopt
from hexopt.graph.save import to_proto
from models.synthetic.llama import Llama
from tests.harness import assert_close, cpu_session, optimized

LLAMA = Llama(layers=1, heads=4, cache_heads=2, head_size=16, inner=96, vocabulary=80)


def quantized_by_onnx_runtime(form, is_symmetric):
    from onnxruntime.quantization import QuantFormat
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.version_converter.convert_version(to_proto(LLAMA.build()), 21)
    tool = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=is_symmetric, quant_format=QuantFormat[form])
    tool.process()
    return tool.model.model


@functools.cache
def launches_in_float():
    return hexopt.plan(to_proto(LLAMA.build()), inputs=LLAMA.inputs()).launches


def check(result, reference):
    feed = LLAMA.inputs()
    report = hexopt.plan(result, inputs=feed)
    assert report.launches <= launches_in_float()
    assert sum("compressed<Piece<" in kernel.source for kernel in report.kernels) >= 4
    assert not any("element by element" in note for note in report.notes)
    assert_close(cpu_session(result).run(None, feed), cpu_session(reference).run(None, feed))


@pytest.mark.parametrize(("form", "is_symmetric"), [("QOperator", True), ("QDQ", False)])
def test_quantized_by_onnx_runtime(form, is_symmetric):
    model = quantized_by_onnx_runtime(form, is_symmetric)
    check(optimized(model, precision="fp32"), model)


def test_a_fused_file_can_be_optimized_again():
    once = optimized(to_proto(LLAMA.build()), weights="int4", precision="fp32")
    check(optimized(once, weights="int4", precision="fp32"), once)
