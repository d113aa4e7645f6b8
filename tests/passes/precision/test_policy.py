"""What stays float32 for its meaning: sizes, positions, counts, and the nodes that the user pins."""

import numpy as np
import pytest

import hexopt
from hexopt.base.errors import UsageError
from hexopt.graph import fused
from tests.harness import optimized, parse, random
from tests.passes.precision.narrowing import both_targets, narrow, operand_types, weight, weight_types

WEIGHTS = {"small": weight(16, 16), "large": weight(16, 32)}
NAMED = """g (float[N,16] x) => (float[N,32] y) {
    ["/head[0]/MatMul"] h = MatMul(x, small)  r = Tanh(h)  ["/tail/Gemm"] y = Gemm(r, large) }"""


@both_targets
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_what_decides_a_size_stays_strict(precision, target):
    model = parse(
        """g (float[N,16] x) => (int64[2,M] places, float[N,32] y) {
            h = MatMul(x, small)  r = Relu(h)  places = NonZero(r)  y = MatMul(r, large) }""",
        **WEIGHTS,
    )
    result = hexopt.optimize(model, precision=precision, target=target)
    assert weight_types(result) == ["FLOAT", "FLOAT"]
    assert any("a size depends" in note for note in result.notes)


@pytest.mark.parametrize(
    ("flow", "strict"),
    [
        (
            """y = If(c) <then_branch = t () => (float[N,?] a) { a = MatMul(h, large) },
                          else_branch = e () => (float[N,?] b) { b = Neg(h) }>""",
            [],
        ),
        (
            """top = ReduceMax<keepdims=0>(h)  big = Greater(top, one)
               y = If(big) <then_branch = t () => (float[N,?] a) { a = MatMul(x, large) },
                            else_branch = e () => (float[N,?] b) { b = Neg(x) }>""",
            [0],
        ),
        (
            """z = If(c) <then_branch = t () => (float[N,?] a) { a = MatMul(x, large) },
                          else_branch = e () => (float[N,?] b) { b = Neg(x) }>
               places = NonZero(z)  count = Size(places)  f = Cast<to=1>(count)  y = Mul(h, f)""",
            [1],
        ),
        (
            """y, unused = Loop(three, c, h, x) <body = b (int64 i, bool go, float[N,16] s, float[N,16] t)
                   => (bool on, float[N,16] next, float[N,16] other) {
                   top = ReduceMax<keepdims=0>(t)  on = Greater(top, one)
                   p = MatMul(t, large)  other = Slice(p, from, to, last)  next = Add(s, t) }>""",
            [1],
        ),
    ],
    ids=["a branch", "a condition", "a size after a branch", "a carried value in a condition"],
)
def test_sizes_are_followed_through_control_flow(flow, strict):
    text = f"g (float[N,16] x, bool c) => (float[N,?] y) {{ h = MatMul(x, small)  {flow} }}"
    vectors = {name: np.array([number]) for name, number in [("from", 0), ("to", 16), ("last", 1)]}
    model = parse(text, **WEIGHTS, **vectors, one=np.float32(1), three=np.int64(3))
    result = narrow(model, {"x": random(2, 16), "c": np.array(True)}, target="onnx")
    assert operand_types(result, "MatMul") == ["FLOAT" if at in strict else "FLOAT16" for at in range(2)]


@both_targets
@pytest.mark.parametrize("angles", ["Mul(p, frequencies)", "MatMul(p, frequencies)"])
def test_far_positions_keep_their_angles(angles, target):
    model = parse(
        f"""g (int64[N,1] positions) => (float[N,32] y) {{
            p = Cast<to=1>(positions)  a = {angles}  s = Sin(a)  y = MatMul(s, w) }}""",
        frequencies=np.geomspace(1, 1e-3, 64, dtype=np.float32)[None],
        w=weight(64, 32),
    )
    feed = {"positions": np.arange(100_001, 100_013)[:, None]}
    assert weight_types(narrow(model, feed, target=target, on_device=target == "cuda")) == ["FLOAT", "FLOAT16"]


@both_targets
@pytest.mark.parametrize(
    ("pattern", "types"),
    [
        ("/head[0]/*", ["FLOAT", "FLOAT16"]),
        ("h", ["FLOAT", "FLOAT16"]),
        ("Gemm", ["FLOAT16", "FLOAT"]),
        ("*", ["FLOAT", "FLOAT"]),
    ],
)
def test_a_pinned_node_keeps_its_weights(pattern, types, target):
    result = narrow(parse(NAMED, **WEIGHTS), target=target, keep_fp32=pattern)
    assert weight_types(result) == types
    assert not any("hexopt.keep_fp32" in node.metadata_props for node in result.model.graph)


def test_a_pinned_product_does_not_use_tf32():
    result = hexopt.optimize(parse(NAMED, **WEIGHTS), keep_fp32="/tail/*")
    assert list(map(fused.precision_of, result.model.graph)) == ["tf32", "fp32"]


@both_targets
def test_a_pin_survives_rewrites(target):
    model = parse(
        """g (float[N,16] x) => (float[N,32] y) {
            [mine] h = MatMul(x, small)  scaled = Mul(h, two)  b = Add(scaled, bias)  r = Tanh(b)  y = MatMul(r, large)
        }""",
        **WEIGHTS,
        two=np.float32(3),
        bias=random(16),
    )
    assert weight_types(narrow(model, target=target, keep_fp32="mine")) == ["FLOAT", "FLOAT16"]


def test_a_pin_survives_the_sinking_of_a_transpose():
    model = parse(
        """g (float[N,32] x) => (float[N,32] y) {
            h = MatMul(x, w)  t = Transpose(h)  [mine] s = Sigmoid(t)  r = Tanh(s)  y = Transpose(r) }""",
        w=weight(32, 32),
    )
    result = narrow(model, target="onnx", keep_fp32="mine")
    assert result.fired["sink_transposes"]
    assert operand_types(result, "Sigmoid") == ["FLOAT"]


def test_a_default_that_a_fused_node_spells_out_keeps_no_weight_wide():
    text = "g (float[N,64] x) => (float[N,64] y) { w = DequantizeLinear(levels, steps)  y = MatMul(x, w) }"
    model = parse(text, levels=random(64, 64, dtype=np.int8), steps=np.full(64, 1 / 16, np.float32))
    assert weight_types(narrow(optimized(model), target="onnx")) == ["FLOAT16"]


def test_a_pattern_that_matches_nothing():
    with pytest.raises(UsageError, match=r"matches no node; did you mean '\*tail\*'"):
        hexopt.optimize(parse(NAMED, **WEIGHTS), precision="fp16", keep_fp32="tail")
