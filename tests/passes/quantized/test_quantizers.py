"""Small networks, quantized by ONNX Runtime's own tools in the ways that they offer."""

from collections import Counter

import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

import hexopt
from hexopt.verifier.agreement import relative_error
from models import integers
from models.synthetic import TINY
from models.synthetic.encoders import Bert
from models.synthetic.resnet import ResNet
from tests.harness import cpu_session

BERT = Bert(layers=1, width=32, heads=2, opset=17, vocabulary=100, positions=64)
RESNET = ResNet(depths=(1,), width=16, image=16, classes=10)
UNSIGNED = {"activation_type": QuantType.QUInt8, "per_channel": True, "reduce_range": True}


class Calibration(CalibrationDataReader):
    def __init__(self, architecture):
        self._feeds = map(architecture.inputs, (1, 3))

    def get_next(self):
        return next(self._feeds, None)


def quantized(architecture, folder, scheme):
    ir.save(architecture.build(), source := folder / "float.onnx")
    quantize_static(source, folder / "quantized.onnx", Calibration(architecture), **scheme)
    return folder / "quantized.onnx"


@pytest.mark.device
@pytest.mark.parametrize(
    ("architecture", "scheme", "most_launches"),
    [
        (BERT, {"activation_type": QuantType.QInt8}, 10),
        (TINY["mobilenet"], UNSIGNED | {"quant_format": QuantFormat.QOperator}, 12),
    ],
    ids=["signed QDQ per tensor", "QOperator with depthwise layers"],
)
def test_each_product_is_of_integers_and_each_kernel_is_right(architecture, scheme, most_launches, tmp_path):
    original, result, feed = quantized(architecture, tmp_path, scheme), tmp_path / "out.onnx", architecture.inputs()
    hexopt.optimize(original, result)
    report = hexopt.plan(result, inputs=feed)
    assert (report.host_nodes, report.notes) == ((), ())
    assert report.launches <= most_launches
    assert list(integers.schedule_faults(report)) == list(integers.kernel_faults(result, feed)) == []
    before, after = (cpu_session(onnx.load(path)).run(None, feed)[0] for path in (original, result))
    assert relative_error(before, after) < 0.02


def integer_operators_of_the_runtime(path):
    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED, 4
    options.optimized_model_filepath = str(rewritten := path.with_suffix(".ort.onnx"))
    ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return Counter(node.op_type for node in onnx.load(rewritten).graph.node if node.op_type[:2] in ("QL", "QG"))


@pytest.mark.parametrize(("architecture", "target"), [(BERT, "onnx"), (RESNET, "onnx"), (RESNET, "cuda")])
def test_the_stock_runtime_still_finds_its_integer_operators(architecture, target, tmp_path):
    original = quantized(architecture, tmp_path, UNSIGNED)
    hexopt.optimize(original, result := tmp_path / "out.onnx", target=target)
    before, after = map(integer_operators_of_the_runtime, (original, result))
    assert after.total() >= before.total() > 5
