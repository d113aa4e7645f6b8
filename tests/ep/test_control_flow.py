"""If, Loop and Scan keep their tensors on the device, and their bodies run there."""

import numpy as np
import pytest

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
