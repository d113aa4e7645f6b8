import os

import pytest

from hexopt.optimizer import optimize
from hexopt.verifier import verify
from tests.verifier.small import model

NOISY = "n = RandomNormalLike<scale=2.0>(x) u = RandomUniformLike<low=1.0, high=3.0>(x) p = Mul(n, u) y = Add(x, p)"


def test_a_random_model_agrees_with_itself():
    found = verify(model(NOISY), model(NOISY))
    assert (found.ok, found.relative_error) == (True, 0)


@pytest.mark.device
def test_draws_inside_fused_nodes_are_pinned_too():
    result = optimize(model(NOISY))
    assert result.unfused == {}
    assert verify(model(NOISY), result.model, device=os.environ["HEXOPT_DEVICE"]).differences == ()


@pytest.mark.parametrize(("old", "new"), [("scale=2.0", "scale=1.0"), ("high=3.0", "high=4.0"), ("Add", "Sub")])
def test_a_wrong_random_model_differs(old, new):
    assert "relative error" in verify(model(NOISY), model(NOISY.replace(old, new))).differences[0]


def test_two_draws_that_have_become_one():
    a = model("m = RandomNormalLike(x) n = RandomNormalLike(x) y = Sub(m, n)")
    assert verify(a, model("m = RandomNormalLike(x) y = Sub(m, m)")).differences == ("output 'y' is no longer random",)


def test_an_output_that_cannot_be_pinned_is_left_out():
    def sampling(last):
        return model(f"y = Multinomial<sample_size=20>(x) z = {last}(x)", outputs="y, z")

    found = verify(sampling("Neg"), sampling("Neg"))
    assert found.ok
    assert "output 'y' is random, and its values were not compared" in found.notes
    assert "output 'z'" in verify(sampling("Neg"), sampling("Abs")).differences[0]
