"""Each cheaper form is as accurate as it claims, and is used only where it may be."""

import math

import numpy as np
import pytest

from tests.harness import parse, run_on_device
from tests.kernels.inspection import kernels_for
from tests.kernels.whole import as_one_node

EVERY_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16)


def on_device(body, x, result="float"):
    """The result, and the text of the kernel itself."""
    given = "float16" if x.dtype == np.float16 else "float"
    model = as_one_node(parse(f"g ({given}[N] x) => ({result}[N] y) <float one = {{1}}> {{ {body} }}"))
    (kernel,) = kernels_for(model, x.shape)
    return run_on_device(model, {"x": x})[0][0], kernel.source.rpartition("__global__")[2]


@pytest.mark.device
def test_one_plus_erf_is_close_everywhere():
    large = np.logspace(0, 38, 200)
    x = np.concatenate([np.linspace(-6, 6, 20001), large, -large, [np.inf, -np.inf, np.nan]]).astype(np.float32)
    found, source = on_device("e = Erf(x)  y = Add(one, e)", x)
    assert "one_plus_erf" in source
    np.testing.assert_allclose(found, [math.erfc(-each) for each in x.tolist()], rtol=0, atol=3e-7)


@pytest.mark.device
def test_erf_itself_keeps_its_relative_accuracy_near_zero():
    x = np.logspace(-20, 0, 64).astype(np.float32)
    np.testing.assert_allclose(on_device("y = Erf(x)", x)[0], list(map(math.erf, x)), rtol=3e-7)


@pytest.mark.device
@pytest.mark.parametrize(
    ("body", "form", "exact"),
    [
        ("y = Exp(x)", "__expf", np.exp),
        ("y = Sigmoid(x)", "__fdividef", lambda x: 1 / (1 + np.exp(-x))),
        ("r = Sqrt(x)  y = Reciprocal(r)", "rsqrtf", lambda x: 1 / np.sqrt(x)),
    ],
    ids=["exp", "sigmoid", "inverse_root"],
)
def test_the_hardwares_functions_serve_halves_only(body, form, exact):
    found, source = on_device(body, EVERY_HALF, "float16")
    assert form in source
    with np.errstate(all="ignore"):
        expected = exact(EVERY_HALF.astype(np.float64)).astype(np.float16)
    np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol=2**-10, atol=2**-24)
    assert np.sum((found != expected) & ~np.isnan(expected)) < 20  # those that lie next to a tie
    assert form not in on_device(body, np.ones(8, np.float32))[1]


@pytest.mark.device
def test_a_product_of_floats_is_rounded_before_it_is_added():
    x = np.float32([1 + 2**-12] * 4)
    assert not on_device("p = Mul(x, x)  n = Neg(p)  y = Add(p, n)", x)[0].any()
    assert "fmaf" not in on_device("p = Mul(x, x)  y = Add(p, x)", x)[1]
    assert "fmaf" in on_device("p = Mul(x, x)  y = Add(p, x)", x.astype(np.float16), "float16")[1]
