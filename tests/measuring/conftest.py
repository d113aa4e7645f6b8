import onnx
import pytest

from hexopt.ep import device, timing
from hexopt.measuring import benchmark, contest, sampling, tuning
from tests.cli.conftest import hexopt  # noqa: F401
from tests.harness import parse, random


class Card(device.Device):
    """The simulator, which hexopt takes for a GPU. So it reads the count of instructions as a time."""

    _architecture, _load_module = device.Simulator._architecture, device.Simulator._load_module


@pytest.fixture(autouse=True)
def quick(tmp_path, monkeypatch):
    """There is no GPU, each test has winners of its own, and nothing is repeated for long."""
    monkeypatch.setenv("HEXOPT_DEVICE", "sim")
    monkeypatch.setenv("HEXOPT_TUNED_DIR", str(tmp_path / "tuned"))
    monkeypatch.setattr(device, "CUDA_DRIVER", "no-driver.so")
    monkeypatch.delitem(device._open_devices, ("cuda", 0), raising=False)
    budgets = (benchmark, "WARM_UP"), (benchmark, "_TIMED"), (benchmark, "_PROFILED"), (contest, "_TIMED")
    for module, name in (*budgets, (tuning, "WARM_UP"), (tuning, "_COMPARED")):
        monkeypatch.setattr(module, name, sampling.Budget(2, 2))


@pytest.fixture
def card(quick, monkeypatch):
    posed = Card.__new__(Card)
    vars(posed).update(vars(device.open_device("sim")), name="NVIDIA A10G")
    monkeypatch.setitem(device._open_devices, ("cuda", 0), posed)
    monkeypatch.setattr(timing, "_BALLAST_BYTES", 4096)
    return posed


@pytest.fixture
def layers(tmp_path):
    """layers.onnx: two products of one kind, and a softmax."""
    text = """g (float[rows,64] x) => (float[rows,64] y) {
        a = MatMul(x, v)  b = Tanh(a)  c = MatMul(b, w)  d = Tanh(c)  y = Softmax(d) }"""
    onnx.save(parse(text, v=random(64, 64) / 8, w=random(64, 64, seed=1) / 8), tmp_path / "layers.onnx")
