import numpy as np
import pytest

from tests.harness import assert_close, cpu_session, feeds_for, optimized, parse


def outline(graph):
    """The operators, with those of subgraphs in brackets."""
    return " ".join(
        node.op_type + "".join(f"[{outline(each.g)}]" for each in node.attribute if each.HasField("g"))
        for node in graph.node
    )


def simplified(text, *overrides):
    model = parse(text)
    result = optimized(model, target="onnx")
    for override in overrides or [{}]:
        feed = feeds_for(model) | {name: np.array(value) for name, value in override.items()}
        assert_close(cpu_session(result).run(None, feed), cpu_session(model).run(None, feed))
    return outline(result.graph)


BRANCHES = """<then_branch = t () => (float[N,3] a) <float k = {2}> { m = Mul(x, k)  a = Tanh(m) },
    else_branch = f () => (float[N,3] b) <float k = {3}> { m = Add(x, k)  b = Sin(m) }>"""


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("c = Constant<value = bool {0}>()", "Add Sin"),
        ("w = Shape<start=1>(x)  c = Equal(w, three)", "Mul Tanh"),
        ("w = Shape<end=1>(x)  c = Equal(w, three)", "Shape Equal If[Mul Tanh][Add Sin]"),
    ],
)
def test_an_if_is_inlined_only_where_its_condition_is_proved(condition, expected):
    text = f"g (float[N,3] x) => (float[N,3] y) <int64[1] three = {{3}}> {{ {condition}  y = If(c) {BRANCHES} }}"
    assert simplified(text) == expected


def test_branches_are_simplified_and_share_only_what_is_outside():
    text = """g (float[N] x, bool c) => (float[N] y, float[N] e) <float one = {1}> { e = Exp(x)  y = If(c) <
        then_branch = t () => (float[N] a) { p = Exp(x)  s = Sin(p)  a = Mul(s, one) },
        else_branch = f () => (float[N] b) { q = Exp(x)  s = Sin(q)  i = Identity(s)  b = Identity(e) }> }"""
    assert simplified(text, {"c": True}, {"c": False}) == "Exp If[Sin][Identity]"


LOOP = """g (float[N] x, float[N] z, int64 n, int64 i) => (float[N] y) <int64 twice = {{2}}> {{
    y = Loop({}, "", x) <body = b (int64 turn, bool go, float[N] s) => (bool on, float[N] t) {{
        on = Identity(go)  {}  t = Add(s, w) }}> }}"""


@pytest.mark.parametrize(
    ("trips", "work", "expected"),
    [
        ("n", "e = Exp(z)  w = Tanh(e)", "Exp Tanh Loop[Identity Add]"),
        ("n", "w = Tanh(s)", "Loop[Identity Tanh Add]"),
        ("n", "w = Gather(z, i)", "Loop[Identity Gather Add]"),
        ("twice", "w = Gather(z, i)", "Gather Loop[Identity Add]"),
    ],
)
def test_invariant_work_leaves_a_loop_unless_it_could_fail_where_the_loop_never_runs(trips, work, expected):
    stray_index = {"n": 0, "i": 99 if trips == "n" else 0}
    assert simplified(LOOP.format(trips, work), {"n": 3, "i": 1}, stray_index) == expected


def test_random_work_stays_in_the_loop():
    result = optimized(parse(LOOP.format("twice", "w = RandomUniformLike(z)"), 18), target="onnx")
    assert outline(result.graph) == "Loop[Identity RandomUniformLike Add]"


def test_a_carried_value_may_grow():
    text = """g (float[2] x, int64 n) => (float[?] y) { y = Loop(n, "", x) <
        body = b (int64 turn, bool go, float[?] s) => (bool on, float[?] t) {
            on = Identity(go)  length = Shape(s)  f = Cast<to=1>(length)  t = Concat<axis=0>(s, f) }> }"""
    assert simplified(text, {"n": 3}) == "Loop[Identity Shape Cast Concat]"


def test_a_scan_knows_the_shapes_of_its_slices():
    text = """g (float[4] first, float[5,4] xs, float[4] z) => (float[4] y) { y = Scan(first, xs) <num_scan_inputs = 1,
        body = b (float[4] s, float[4] x) => (float[4] t) {
            size = Shape(s)  r = Reshape(x, size)  w = Hardmax(z)  m = Mul(r, w)  t = Add(s, m) }> }"""
    assert simplified(text) == "Hardmax Scan[Mul Add]"


def test_a_body_input_may_hide_an_outer_name():
    text = """g (float[N] x, float[N] z, int64 n) => (float[N] y, float[N] s) { s = Tanh(z)  y = Loop(n, "", x) <
        body = b (int64 turn, bool go, float[N] s) => (bool on, float[N] t) {
            on = Identity(go)  w = Tanh(z)  t = Sub(s, w) }> }"""
    assert simplified(text, {"n": 2}) == "Tanh Loop[Identity Sub]"


def test_hoisted_work_is_not_merged_back_into_the_loop():
    text = """g (float[N,2] x, int64 n) => (float[N,2] y) <float[2,2] w = {1, 2, 3, 4}> { y = Loop(n, "", x) <
        body = b (int64 turn, bool go, float[N,2] s) => (bool on, float[N,2] t) {
            on = Identity(go)  p = MatMul(x, w)  t = Add(s, p) }> }"""
    assert simplified(text, {"n": 2}) == "MatMul Loop[Identity Add]"
