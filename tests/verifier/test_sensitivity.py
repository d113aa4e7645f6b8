import ml_dtypes
import numpy as np
import pytest

from hexopt.verifier import verify
from hexopt.verifier.sensitivity import Sensitivity
from tests.harness import optimized, parse, random

EYE = np.eye(16, dtype=np.float32)
X = {"x": random(4, 16)}


def cancelling(offset, gain=1.0):
    """`y` is `x`, with few of its bits left if the product's operand is rounded."""
    return parse(
        """g (float[N,16] x) => (float[N,16] y, float[N,16] z) {
            shifted = Add(x, offset)  same = MatMul(shifted, eye)  y = Sub(same, offset)  z = Mul(x, gain)
        }""",
        eye=EYE,
        offset=np.float32(offset),
        gain=np.float32(gain),
    )


def narrow(model):
    return optimized(model, precision="fp16")


@pytest.mark.parametrize(("precision", "dtype"), [("fp16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_operands_lose_their_last_bits_but_not_their_range(precision, dtype, tmp_path):
    model = parse("g (float[N,16] x) => (y) { y = MatMul(x, eye) }", eye=EYE)
    rounded = Sensitivity(model, precision, tmp_path / "m").run({"x": X["x"] * np.float32(2**20)})
    np.testing.assert_array_equal(rounded["y"], X["x"].astype(dtype).astype(np.float32) * 2**20)


def test_what_decides_a_size_is_not_rounded(tmp_path):
    model = parse("g (float[N,16] x) => (y, z) { y = MatMul(x, eye)  z = NonZero(y) }", eye=EYE)
    np.testing.assert_allclose(Sensitivity(model, "bf16", tmp_path / "m").run(X)["y"], X["x"], rtol=2**-22)


def test_a_sensitive_model_gets_a_wider_bound():
    found = verify(cancelling(200), narrow(cancelling(200)), inputs=X)
    assert found.ok
    assert 1e-2 < found.relative_error < found.bound == 3 * found.sensitivity


def test_a_model_within_the_bound_is_not_measured():
    found = verify(cancelling(1), narrow(cancelling(1)), inputs=X)
    assert (found.ok, found.precision, found.bound, found.sensitivity) == (True, "fp16", 1e-2, None)


def test_a_sensitive_output_excuses_no_other():
    (difference,) = verify(cancelling(200), narrow(cancelling(200, gain=1.02)), inputs=X).differences
    assert "output 'z'" in difference


def test_no_sensitivity_excuses_a_result_that_is_all_noise():
    found = verify(cancelling(8000), narrow(cancelling(8000)), inputs=X)
    assert (found.ok, found.bound) == (False, 0.5)
