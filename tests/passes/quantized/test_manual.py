import re
from pathlib import Path

import numpy as np
import onnx_ir as ir

import hexopt
from models.synthetic.resnet import ResNet

PAGE = Path(__file__).parents[3] / "docs" / "quantization.md"


def test_the_example_gives_a_model_that_runs_as_integers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = ResNet(depths=(1,), width=16, image=16, classes=10)
    ir.save(network.build(), "model.onnx")
    np.save("images.npy", network.inputs(2)["pixel_values"])
    (example,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    exec(example, {})
    products = [each for each in hexopt.plan("fast.onnx", inputs=network.inputs()).kernels if "Conv" in each.operators]
    assert products
    assert all(each.schedule.startswith("int8_matmul") for each in products)
