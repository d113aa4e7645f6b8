import pytest

from hexopt.graph.save import to_proto
from models.synthetic import TINY
from tests.harness import assert_close, cpu_session, op_types, optimized

LONGHAND = {"Erf", "Neg", "Pow", "ReduceMean", "Softmax", "Sqrt"}


@pytest.mark.parametrize("name", ["minilm", "bert", "vit", "whisper_encoder", "llama"])
def test_nothing_stays_in_longhand(name):
    architecture = TINY[name]
    model = to_proto(architecture.build())
    result = optimized(model, target="onnx", opset=23)
    found = op_types(result)
    assert found.count("Attention") == architecture.layers and not LONGHAND.intersection(found)
    assert found.count("Transpose") <= 1  # none for the heads
    feed = architecture.inputs(batch=3)
    if "attention_mask" in feed:
        feed["attention_mask"][0] = 0
        feed["attention_mask"][1, :2] = 0
    assert_close(cpu_session(result).run(None, feed), cpu_session(model).run(None, feed))
