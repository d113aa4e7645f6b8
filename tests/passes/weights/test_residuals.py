import numpy as np
import pytest

from tests.harness import random
from tests.passes.checks import assert_becomes, assert_unchanged

BLOCK = """g (float[N,S,4] x) => (float[N,S,4] y) {
    r = LayerNormalization(x, gain, shift)
    a = MatMul(r, up) b = Add(a, up_bias) c = Relu(b)
    d = MatMul(c, down) e = Add(down_bias, d)
    y = Add(e, r)
}"""
WEIGHTS = {
    **{name: random(4, seed=seed) for seed, name in enumerate(["gain", "shift", "down_bias"])},
    "up": random(4, 6),
    "up_bias": random(6),
    "down": random(6, 4),
}


def test_the_last_bias_of_a_block_goes_into_the_norm_before_it():
    assert_becomes(BLOCK, "LayerNormalization MatMul Add Relu MatMul Add", {}, {"S": 0}, **WEIGHTS)


def test_a_bias_that_is_also_the_gain_changes_only_as_a_bias():
    text = BLOCK.replace("gain, shift", "shift, shift")
    assert_becomes(text, "LayerNormalization MatMul Add Relu MatMul Add", **WEIGHTS)


def test_a_plain_add_takes_the_bias_as_well():
    text = BLOCK.replace("LayerNormalization(x, gain, shift)", "Add(shift, x)")
    assert_becomes(text, "Add MatMul Add Relu MatMul Add", **WEIGHTS)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(float[N,S,4] y)", "(float[N,S,4] y, float[N,S,4] r)"),
        ("(float[N,S,4] y)", "(float[N,S,4] y, float[N,S,6] a)"),
        ("(float[N,S,4] y)", "(float[N,S,4] y, float[N,S,4] e)"),
        ("Add(a, up_bias)", "Sin(a)"),
        ("a = MatMul(r, up)", "s = Sin(r) a = MatMul(s, up)"),
    ],
)
def test_the_bias_stays_if_a_reader_would_notice(old, new):
    assert_unchanged(BLOCK.replace(old, new), **WEIGHTS)


def test_a_large_bias_stays():
    assert_unchanged(BLOCK, **WEIGHTS | {"down_bias": np.float32([1e4, 1, 2, 3])})
