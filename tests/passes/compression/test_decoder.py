"""A small decoder, compressed by ONNX Runtime's own tool."""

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


@pytest.mark.parametrize(("form", "is_symmetric"), [("QOperator", True), ("QDQ", False)])
def test_siblings_are_merged_and_every_weight_is_read_in_pieces(form, is_symmetric):
    model, feed = quantized_by_onnx_runtime(form, is_symmetric), LLAMA.inputs()
    result = optimized(model)
    report = hexopt.plan(result, inputs=feed)
    assert sum("compressed<Piece<" in kernel.source for kernel in report.kernels) == 4  # it skips a tied head
    assert not report.host_nodes
    assert not any("element by element" in note for note in report.notes)
    assert_close(cpu_session(result).run(None, feed), cpu_session(model).run(None, feed))
