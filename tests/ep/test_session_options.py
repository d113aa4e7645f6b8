"""What a session can be given beside its model: other weights, and other providers."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

import hexopt
from hexopt.ep import rivals
from tests.harness import PROVIDER, assert_close, cpu_session, device_session, feeds_for, optimized, parse, random

pytestmark = pytest.mark.device

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
SHIFT = "g (float[2000] x) => (float[2000] y) { y = Add(x, w) }"
WHOLE = parse("g (float[n] x) => (float[n] y) { y = Exp(x) }")
SPLIT = parse("g (float[n,2,2] x) => (float[n] y) { a = Exp(x)  [odd] y = Det(a) }")
BRANCH = """g (float[2000] x, bool c) => (y) {
    y = If<then_branch = a () => (float[?] p) { p = Add(x, w) },
           else_branch = b () => (float[?] q) { q = Neg(x) }>(c) }"""


@pytest.mark.parametrize(("text", "prepare"), [(SHIFT, None), (SHIFT, optimized), (BRANCH, None)])
def test_a_weight_from_add_initializer_is_refused(text, prepare):
    model, options = parse(text, w=random(2000)), ort.SessionOptions()
    options.add_initializer("w", _kept := ort.OrtValue.ortvalue_from_numpy(random(2000, seed=1)))
    with pytest.raises(Fail, match=r"add_initializer gives 'w'.*use add_external_initializers"):
        device_session(prepare(model) if prepare else model, options)


def test_add_initializer_works_for_a_node_on_the_cpu():
    model = parse("g (float[n] x) => (y) { d = Det(w)  a = Mul(x, d)  y = Add(a, b) }", w=random(2, 2), b=random(1))
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_initializer("w", _kept := ort.OrtValue.ortvalue_from_numpy(np.eye(2, dtype=np.float32)))
    found = device_session(model, options, skip="fold_constants").run(None, {"x": random(3)})
    assert_close(found, [random(3) + random(1)])


def test_add_external_initializers_replaces_a_weight_even_if_the_model_is_in_the_cache():
    model = parse(SHIFT, w=random(2000))
    onnx.external_data_helper.set_external_data(weight := model.graph.initializer[0], "absent.bin")
    weight.ClearField("raw_data")
    for seed in (1, 2):
        options = ort.SessionOptions()
        options.add_external_initializers(["w"], [_kept := ort.OrtValue.ortvalue_from_numpy(random(2000, seed=seed))])
        found = device_session(model, options).run(None, {"x": random(2000)})
        assert_close(found, [random(2000) + random(2000, seed=seed)])


def session_beside(model, *providers):
    hexopt.register()
    return ort.InferenceSession(model.SerializeToString(), providers=providers)


@pytest.fixture
def rival(monkeypatch):
    """The CPU provider stands in for the CUDA provider, which this build of ONNX Runtime may lack."""
    monkeypatch.setattr(rivals, "NVIDIA_PROVIDERS", (CPU,))
    return CPU


def test_a_rival_may_follow_if_it_is_left_nothing(rival):
    feed = feeds_for(WHOLE)
    assert_close(session_beside(WHOLE, PROVIDER, rival).run(None, feed), cpu_session(WHOLE).run(None, feed))


def test_no_node_is_left_to_a_rival(rival):
    with pytest.raises(Fail, match=f"cannot leave a node to {rival}, and does not run 'odd'.*Remove {rival}"):
        session_beside(SPLIT, (PROVIDER, {"placement": "all"}), (rival, {}))


def test_a_rival_cannot_come_first(rival):
    with pytest.raises(Fail, match=f"cannot follow {rival}"):
        session_beside(WHOLE, rival, PROVIDER).run(None, feeds_for(WHOLE))


@pytest.mark.skipif(CUDA in ort.get_available_providers(), reason="needs ONNX Runtime's CPU wheel")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_rival_that_is_not_installed_is_none():
    session, feed = session_beside(SPLIT, (PROVIDER, {"placement": "all"}), CUDA, CPU), feeds_for(SPLIT)
    assert_close(session.run(None, feed), cpu_session(SPLIT).run(None, feed))
