"""If, Loop and Scan keep their tensors on the device, and their bodies run there."""

import numpy as np
import onnx_ir as ir
import pytest

from hexopt.graph import fused
from hexopt.graph.edit import nodes_in
from hexopt.verifier.agreement import BOUNDS
from tests.harness import assert_close, cpu_session, device_session, optimized, parse, random, run_on_device

pytestmark = pytest.mark.device


def assert_agrees(text, *feeds, on_cpu=(), **weights):
    model = parse(text, **weights)
    original, result = cpu_session(model), optimized(model, precision="fp32")
    for feed, found in zip(feeds, run_on_device(result, *feeds, on_cpu=on_cpu), strict=True):
        assert_close(found, original.run(None, feed))


def test_a_computed_condition_chooses_between_branches_of_different_shapes():
    assert_agrees(
        """g (float[N,8] x) => (float[?,8] z) <float zero = {0}> {
            h = MatMul(x, w)  s = ReduceSum<keepdims=0>(x)  c = Greater(s, zero)
            y = If(c) <then_branch = t () => (float[?,8] a) { m = MatMul(h, w)  a = Relu(m) },
                       else_branch = e () => (float[?,8] b) { b = Concat<axis=0>(h, x) }>
            z = Tanh(y) }""",
        *({"x": sign * abs(random(rows, 8))} for sign, rows in ((1, 3), (-1, 3), (-1, 5))),
        w=random(8, 8),
    )


@pytest.mark.parametrize("declared", ["[?,8]", "[]"], ids=["with shapes", "without ranks"])
def test_a_loop_grows_what_it_carries_and_stops_on_data(declared):
    assert_agrees(
        f"""g (float[N,8] x, int64 most) => (float[?,8] z, float[?,8] tops) <bool yes = {{1}}, int64 rows = {{7}}> {{
            y, tops = Loop(most, yes, x) <body = b (int64 i, bool c, float{declared} v)
                                               => (bool more, float{declared} next, float[8] top) {{
                step = Cast<to=1>(i)  m = MatMul(v, w)  t = Tanh(m)  u = Add(t, step)  next = Concat<axis=0>(u, x)
                top = ReduceMax<keepdims=0>(u, first)
                shape = Shape(next)  n = Gather(shape, zero)  more = Less(n, rows)
            }}>
            z = Neg(y) }}""",
        *({"x": random(rows, 8), "most": np.array(most)} for rows, most in ((1, 3), (2, 100), (2, 1))),
        w=random(8, 8),
        first=np.int64([0]),
        zero=np.array(0),
    )


def test_a_loop_that_never_runs_passes_on_what_it_was_given():
    assert_agrees(
        """g (float[N] x, int64 n) => (float[N] z) {
            h = Exp(x)
            y = Loop(n, "", h) <body = b (int64 i, bool c, float[N] v) => (bool d, float[N] u) {
                d = Identity(c)  u = Mul(v, x) }>
            z = Neg(y) }""",
        *({"x": random(5), "n": np.array(n)} for n in (0, 4)),
    )


def test_a_barrier_in_a_branch_in_a_loop():
    assert_agrees(
        """g (float[N] x, int64 n) => (float[?] y) <float zero = {0}, int64 two = {2}, float half = {0.5}> {
            y = Loop(n, "", x) <body = b (int64 i, bool c, float[?] v) => (bool d, float[?] u) {
                d = Identity(c)  r = Mod(i, two)  odd = Cast<to=9>(r)
                u = If(odd) <then_branch = t () => (float[?] p) { p = Sub(v, half) },
                             else_branch = e () => (float[?] q) { keep = Greater(v, zero)  q = Compress(v, keep) }>
            }> }""",
        *({"x": random(40), "n": np.array(n)} for n in (3, 30)),
    )


@pytest.mark.parametrize(("axis", "on_cpu"), [(0, ()), (1, ("Scan",))])
def test_a_scan_over_rows_that_are_not_aligned(axis, on_cpu):
    assert_agrees(
        f"""g (float[3] h0, float[3,3] xs) => (float[3] h, float[3,3] ys) {{
            e = Exp(xs)
            h, ys = Scan(h0, e) <num_scan_inputs=1, scan_input_axes=[{axis}], body = b (float[3] s, float[3] x)
                => (float[3] t, float[3] y) {{ a = Add(s, x)  t = Tanh(a)  y = Mul(t, x) }}> }}""",
        {"h0": random(3), "xs": random(3, 3)},
        on_cpu=on_cpu,
    )


def test_a_loop_that_carries_a_sequence_stays_on_the_host():
    assert_agrees(
        """g (float[N] x, int64 n) => (float[?] y) {
            h = Exp(x)  empty = SequenceEmpty()
            all = Loop(n, "", empty) <body = b (int64 i, bool c, seq(float[N]) s) => (bool d, seq(float[N]) t) {
                d = Identity(c)  t = SequenceInsert(s, h) }>
            y = ConcatFromSequence<axis=0>(all) }""",
        {"x": random(5), "n": np.array(3)},
        on_cpu=("SequenceEmpty", "Loop", "SequenceInsert", "ConcatFromSequence"),
    )


def test_a_scan_output_that_changes_its_shape_is_an_error():
    model = parse("""g (float[N] x, int64 n) => (float[?] y, float[?,?] all) {
        y, all = Loop(n, "", x) <body = b (int64 i, bool c, float[?] v) => (bool d, float[?] u, float[?] o) {
            d = Identity(c)  u = Concat<axis=0>(v, x)  o = Neg(u) }> }""")
    with pytest.raises(Exception, match="different shapes"):
        device_session(optimized(model)).run(None, {"x": random(2), "n": np.array(2)})


BRANCHES = """g (float[N,32] x, float[N,32] gate, bool c) => ({} z) {{
    s = MatMul(gate, v)  k = Add(x, s)  h = MatMul(k, u)
    total = ReduceSum<keepdims=0>(s)  positive = Greater(total, zero)
    y = If({}) <then_branch = t () => (float[N,32] a) {{ r = Relu(h)  a = MatMul(r, w) }},
                else_branch = e () => (float[N,32] b) {{ b = Add(h, s) }}>
    z = {}(y) }}"""
LOOP = """g (float[N,32] x, float[N,32] gate, int64 n) => (float[N,32] z, float[N,32] other) {{
    s = MatMul(gate, v)  k = Add(x, s)  h = MatMul(k, u)
    z, other = Loop(n, yes, h, s) <body = b (int64 i, bool c, float[N,32] p, float[N,32] q)
                                         => (bool d, float[N,32] next, float[N,32] r) {{
        m = MatMul(p, w)  next = Tanh(m)  r = Neg(q)  {} }}> }}"""
UNTIL = "top = ReduceMax<keepdims=0>({})  d = Greater(top, zero)"


@pytest.mark.parametrize("precision", ["tf32", "fp16"])
@pytest.mark.parametrize(
    ("text", "rounded"),
    [
        (BRANCHES.format("float[N,32]", "c", "Tanh"), 3),
        (BRANCHES.format("float[N,32]", "positive", "Tanh"), 2),
        (BRANCHES.format("int64[2,?]", "c", "NonZero"), 0),
        (LOOP.format("d = Identity(c)"), 3),
        (LOOP.format(UNTIL.format("r")), 2),
        (LOOP.format(UNTIL.format("next")), 0),
    ],
    ids=["if", "a computed condition", "a size after an if", "for", "while on one value", "while on a product"],
)
def test_only_products_that_decide_a_size_or_a_condition_are_strict(text, rounded, precision):
    weights = {name: random(32, 32, seed=seed) / 6 for seed, name in enumerate("uvw")}
    model = parse(text, **weights, zero=np.array(0, np.float32), yes=np.array(True))
    result = optimized(model, precision=precision)
    calls = [node for node in nodes_in(ir.from_proto(result).graph) if node.domain == fused.DOMAIN]
    assert rounded == sum(fused.operators_of(n).count("MatMul") for n in calls if fused.precision_of(n) != "fp32")
    feed = {"x": random(12, 32), "gate": abs(random(12, 32)) * np.sign(weights["v"].sum(1))}
    feed |= {"n": np.array(3)} if "Loop" in text else {"c": np.array(True)}
    for found in (*run_on_device(result, feed), cpu_session(result).run(None, feed)):
        assert_close(found, cpu_session(model).run(None, feed), 2 * BOUNDS[precision])


@pytest.mark.filterwarnings("ignore:.*runs no node")
@pytest.mark.parametrize("prepare", [optimized, lambda model: model], ids=["optimized", "plain"])
def test_a_body_that_onnx_runtime_copies_when_it_inlines_an_operator(prepare):
    model = parse("""g (seq(float[N]) xs) => (seq(float[N]) ys) {
        ys = SequenceMap(xs) <body = b (float[N] x) => (float[N] y) { e = Exp(x)  y = Neg(e) }> }""")
    feed = {"xs": [random(3), random(5)]}
    assert_close(device_session(prepare(model)).run(None, feed)[0], cpu_session(model).run(None, feed)[0])
