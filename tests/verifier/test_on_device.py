import os

import pytest

from hexopt.optimizer import optimize
from hexopt.verifier import verify
from models.synthetic import TINY
from tests.harness import parse, random

pytestmark = pytest.mark.device


def verify_optimized(name, **options):
    model = TINY[name].build()
    return verify(model, optimize(model, **options).model, device=os.environ["HEXOPT_DEVICE"])


@pytest.mark.parametrize("precision", ["tf32", "fp32"])
def test_the_bound_follows_the_fused_nodes(precision):
    found = verify_optimized("minilm", precision=precision)
    assert (found.differences, found.precision, found.host_nodes) == ((), precision, ())
    assert (found.launches is not None) == (found.device == "sim")


def test_nodes_left_to_the_cpu_are_named(monkeypatch):
    monkeypatch.setenv("HEXOPT_PLACEMENT", "all")
    model = parse("g (float[N,4,4] x) => (float[N] y) { t = Tanh(x)  [determinant] y = Det(t) }")
    found = verify(model, optimize(model).model, device=os.environ["HEXOPT_DEVICE"])
    assert (found.differences, found.host_nodes) == ((), ("determinant",))


@pytest.mark.parametrize(("operator", "precision"), [("MatMul", "tf32"), ("Add", "fp32")])
def test_the_provider_multiplies_a_plain_model_in_tf32(operator, precision):
    model = parse(f"g (float[64,64] x) => (y) {{ y = {operator}(x, w) }}", w=random(64, 64))
    found = verify(model, model, device=os.environ["HEXOPT_DEVICE"])
    assert (found.differences, found.precision) == ((), precision)


@pytest.mark.parametrize("step", ["hexopt.ep.session.Session.claim", "hexopt.ep.replay.Replayable.specialize"])
def test_ctrl_c_in_the_provider_is_no_difference(step, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(step, interrupt)
    model = parse("g (float[N,4] x) => (y) { y = Tanh(x) }")
    with pytest.raises(KeyboardInterrupt):
        verify(model, model, device=os.environ["HEXOPT_DEVICE"])
