"""Sizes that depend on data: barriers between the domains of one partition."""

import numpy as np
import onnx_ir as ir
import pytest

from hexopt import sim
from hexopt.ep import replay
from hexopt.ep.programs.domains import domains_of
from tests.harness import assert_close, cpu_session, device_session, optimized, parse, random, run_on_device

pytestmark = pytest.mark.device


def ints(*values, dtype=np.int64):
    return np.array(values, dtype)


def assert_agrees(text, *feeds, **weights):
    model = parse(text, **weights)
    original, result = cpu_session(model), optimized(model, precision="fp32")
    for feed, found in zip(feeds, run_on_device(result, *feeds), strict=True):
        assert_close(found, original.run(None, feed))


def cut(text):
    domains = domains_of(ir.from_proto(optimized(parse(text))))
    return [([value.name for value in each.read], [node.op_type for node in each.model.graph]) for each in domains]


def sparse(*shape, share=0.5):
    x = random(*shape)
    return x * (np.random.default_rng(0).random(shape) < share).astype(np.float32)


def test_non_zero_of_some_of_none_and_of_all():
    feeds = [sparse(3, 7), sparse(3, 7, share=0), sparse(2, 5, share=1), sparse(0, 4), np.float32([[np.nan, -0.0]])]
    assert_agrees("g (float[A,B] x) => (int64[2,N] y) { y = NonZero(x) }", *({"x": x} for x in feeds))


def test_non_zero_of_a_row_that_many_blocks_share():
    assert_agrees("g (bool[A] x) => (int64[1,N] y) { y = NonZero(x) }", {"x": sparse(40_000, share=0.1) != 0})


def test_non_zero_of_a_scalar():
    assert_agrees("g (float x) => (int64[?,N] y) { y = NonZero(x) }", *({"x": np.array(x, np.float32)} for x in (0, 2)))


@pytest.mark.parametrize(("axis", "shape"), [("<axis=1>", "[A,N]"), ("", "[N]")])
def test_compress_with_a_shorter_or_a_longer_condition(axis, shape):
    feeds = [{"x": random(2, 5), "c": sparse(length) != 0} for length in (5, 3, 12, 0)]
    assert_agrees(f"g (float[A,B] x, bool[C] c) => (float{shape} y) {{ y = Compress{axis}(x, c) }}", *feeds)


@pytest.mark.parametrize(
    ("node", "rank", "dtype", "values"),
    [
        ("Reshape(x, s)", 2, np.int64, [(4, 6), (-1, 2), (0, -1), (12, 2)]),
        ("Expand(x, s)", 3, np.int64, [(1, 1, 1), (3, 4, 6), (0, 1, 6)]),
        ("Tile(x, s)", 2, np.int64, [(2, 1), (1, 3), (0, 2)]),
        ("Pad(x, s)", 2, np.int64, [(1, 0, 0, 2), (-1, 2, 0, -2)]),
        ("ReduceSum<keepdims=0>(x, s)", 1, np.int64, [(0,), (1,), (-2,)]),
        ("Unsqueeze(x, s)", 3, np.int64, [(0,), (-1,)]),
        ("TopK(x, s)", 2, np.int64, [(2,), (5,)]),
        ("CumSum(x, s)", 2, np.int32, [(0,), (-1,)]),
        ('Resize(x, "", s)', 2, np.float32, [(2, 1.5), (0.6, 0.7)]),
        ('Resize<mode="linear">(x, "", "", s)', 2, np.int64, [(3, 9), (4, 6)]),
    ],
)
def test_an_input_decides_the_shape(node, rank, dtype, values):
    results = "y, i" if node.startswith("TopK") else "y"
    declared = f"{ir.DataType.from_numpy(np.dtype(dtype)).name.lower()}[{len(values[0])}]"
    text = f"""g (float[A,B] x, {declared} s) => (float[{",".join("?" * rank)}] z) {{
        {results} = {node}  z = Tanh(y) }}"""
    assert_agrees(text, *({"x": random(4, 6), "s": ints(*each, dtype=dtype)} for each in values))


def test_slices_with_any_bounds_and_steps():
    most, least = 2**63 - 1, -(2**63)
    cases = [(1, 4, 1, 1), (2, most, 1, 1), (-2, least, 0, -1), (least, -1, 1, 2), (3, most, 1, -1), (1, 5, 1, most)]
    assert_agrees(
        """g (float[A,B] x, int64[1] a, int64[1] b, int64[1] axis, int64[1] step) => (float[?,?] y) {
            y = Slice(x, a, b, axis, step) }""",
        *({"x": random(4, 6), **dict(zip(("a", "b", "axis", "step"), map(ints, c), strict=True))} for c in cases),
    )


@pytest.mark.parametrize(
    ("kind", "cases"),
    [("int32", [(5, -4, -2), (0, 0, 1)]), ("float", [(0, 1, 0.1), (0.1, 0.4, 0.1), (0.3, 1.5, 0.3), (3, 1, 1)])],
)
def test_a_range_of_run_time_bounds(kind, cases):
    dtype = ir.DataType[kind.upper()].numpy()
    feeds = [{name: np.array(value, dtype) for name, value in zip("abc", case, strict=True)} for case in cases]
    assert_agrees(f"g ({kind} a, {kind} b, {kind} c) => ({kind}[N] y) {{ y = Range(a, b, c) }}", *feeds)


def test_a_reshape_whose_computed_size_may_be_minus_one_or_zero():
    assert_agrees(
        """g (float[A,B] x, float[C] like) => (float[?,?] y) <int64[1] two = {2}, int64[1] six = {6}> {
            c = Shape(like)  n = Sub(c, two)  s = Concat<axis=0>(n, six)  r = Reshape(x, s)  y = Tanh(r) }""",
        *({"x": random(4, 6), "like": random(length)} for length in (6, 2, 1)),
    )


TWO_BARRIERS = """g (float[A,8] x) => (float[?,8] y, int64[2,?] j) <int64 zero = {0}> {
    h = MatMul(x, w)  r = Relu(h)  i = NonZero(r)  rows = Gather(i, zero)  picked = Gather(h, rows)
    y = MatMul(picked, w)  q = Relu(y)  j = NonZero(q) }"""


def test_a_weight_that_two_domains_read_is_uploaded_once():
    model = optimized(parse(TWO_BARRIERS, w=random(8, 8)))
    held = [v for domain in domains_of(ir.from_proto(model)) for v in domain.model.graph.initializers.values()]
    assert all(value.const_value.size < 64 for value in held)
    assert_agrees(TWO_BARRIERS, {"x": random(3, 8)}, {"x": random(5, 8)}, w=random(8, 8))


def test_a_new_count_does_not_enter_python(monkeypatch):
    session = device_session(optimized(parse("g (float[A] x) => (int64[1,N] y) { y = NonZero(x) }")))
    session.run(None, {"x": sparse(20, share=0.3)})
    monkeypatch.setattr(replay.Replayable, "specialize", None)
    for x in (sparse(20, share=0.6), sparse(23, share=0.8)):
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], np.nonzero(x))


def test_independent_sizes_share_a_barrier():
    assert cut("g (float[A] a, float[B] b) => (int64[1,M] i, int64[1,N] j) { i = NonZero(a)  j = NonZero(b) }") == [
        ([], ["NonZero", "NonZero"]),
        (["count of i", "count of j"], ["NonZero", "NonZero"]),
    ]


@pytest.mark.usefixtures("simulator")
def test_arithmetic_on_a_size_that_is_an_input_takes_no_kernel():
    text = """g (float[1,B] x, int64[1] n) => (float[?,?] y) <int64[1] two = {2}> {
        m = Mul(n, two)  b = Shape<start=1>(x)  s = Concat<axis=0>(m, b)  y = Expand(x, s) }"""
    assert [read for read, _ in cut(text)] == [["n"]]
    session = device_session(optimized(parse(text)))
    with sim.recording() as launches:
        (y,) = session.run(None, {"x": random(1, 3), "n": ints(4)})
    assert (y.shape, len(launches)) == ((8, 3), 1)


@pytest.mark.parametrize(
    ("text", "bad", "good", "complaint"),
    [
        ("(float[A] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }", (4, 4), (2, 3), "cannot be reshaped"),
        ("(float[A] x, int64[2] s) => (float[?,?] y) { y = Expand(x, s) }", (-2, 6), (2, 6), "input 's'"),
        (
            "(float[A] x, int64[2] s) => (int64[1,?] y) { t = Gather(x, s)  y = NonZero(t) }",
            (0, 9),
            (0, 5),
            "out of range",
        ),
    ],
)
def test_bad_values_fail_the_run_and_not_the_session(text, bad, good, complaint):
    model = parse(f"g {text}")
    session = device_session(optimized(model))
    with pytest.raises(Exception, match=complaint):
        session.run(None, {"x": random(6), "s": ints(*bad)})
    feed = {"x": random(6), "s": ints(*good)}
    assert_close(session.run(None, feed), cpu_session(model).run(None, feed))


@pytest.mark.usefixtures("simulator")
def test_a_run_reads_back_each_size_once_and_nothing_else():
    session, feed = device_session(optimized(parse(TWO_BARRIERS, w=random(8, 8)))), {"x": random(3, 8)}
    session.run(None, feed)
    with sim.driver_calls() as calls:
        outputs = session.run(None, feed)
    assert sum("DtoH" in name for name in calls) == len(outputs) + 2


def test_constants_among_the_operands_of_a_count():
    assert_agrees(
        """g (float[A,3] x, bool[C] c) => (float[A,?] y, float[?] z, int64[2,?] i, int64[2,?] j) {
            y = Compress<axis=-1>(x, keep)  z = Compress(table, c)  i = NonZero(x)  j = Identity(i) }""",
        *({"x": sparse(rows, 3), "c": sparse(50) != 0} for rows in (4, 0)),
        keep=np.array([True, False, True]),
        table=random(50),
    )


def test_a_shape_whose_length_only_the_run_knows():
    assert_agrees(
        """g (float[A] x, int64[R] s) => (float z) {
            y = Reshape(x, s)  m = Softmax(y)  p = Mul(m, y)  z = ReduceSum<keepdims=0>(p) }""",
        *({"x": random(24), "s": ints(*shape)} for shape in [(24,), (4, 6), (2, 3, -1), (1, 2, 1, 3, 2, 1, 2)]),
    )


def test_a_size_too_large_for_the_device_fails_the_run_and_not_the_session():
    model = parse("g (float[1] x, int64[2] s) => (int64[2,?] i) { y = Expand(x, s)  i = NonZero(y) }")
    session = device_session(optimized(model))
    for shape in [(2**20, 2**20), (2**62, 2**62)]:
        with pytest.raises(Exception, match=r"memory|too large|too many|overflow"):
            session.run(None, {"x": random(1), "s": ints(*shape)})
    assert session.run(None, {"x": random(1), "s": ints(2, 3)})[0].shape == (2, 6)
