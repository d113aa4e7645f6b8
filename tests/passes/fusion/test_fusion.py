import pytest

import hexopt
from tests.harness import assert_device_agrees, op_types, optimized, parse, random
from tests.passes.fusion.bodies import attributes, bodies

SQUARE = "g (float[N,8] x) => (float[N,8] y) <int64[1] last = {{-1}}> {{ {} }}"


@pytest.mark.device
def test_a_value_that_is_an_output_is_stored():
    model = parse("g (float[N] x) => (float[N] a, float[N] y) { a = Tanh(x)  y = Neg(a) }")
    assert bodies(assert_device_agrees(model)) == ["Tanh Neg"]


@pytest.mark.device
def test_no_cycle_forms_around_a_node_that_stays_behind():
    model = parse("g (float[N,N] x) => (float[N,N] y) { a = Tanh(x)  h = Det(a)  y = Add(a, h) }")
    assert bodies(assert_device_agrees(model, on_cpu=["Det"])) == ["Tanh", "(Det)", "Add"]
    assert hexopt.optimize(model).unfused == {"Det": 1}


@pytest.mark.device
def test_a_size_that_an_operand_has_is_read_inside():
    model = parse("""g (float[N,4] x) => (float[4] y) <int64 first = {0}, int64[1] axis = {0}> {
        s = Shape(x)  n = Gather(s, first)  f = Cast<to=1>(n)  t = ReduceSum<keepdims=0>(x, axis)  y = Div(t, f) }""")
    assert op_types(assert_device_agrees(model, {"N": 5}, {"N": 2})) == ["FusedReduce"]


@pytest.mark.device
def test_other_sizes_are_computed_once_outside():
    model = parse("""g (float[N] x, float[M] z, float[4] w) => (float[?,4] a, float[?,4] b)
        <int64[1] four = {4}, int64[1] two = {2}> {
        n = Shape(x)  m = Shape(z)  d = Sub(n, m)  e = Abs(d)  h = Div(e, two)  target = Concat<axis=0>(h, four)
        p = Expand(w, target)  a = Tanh(p)  b = Exp(p) }""")
    result = assert_device_agrees(model, {"N": 9, "M": 2}, {"N": 2, "M": 7}, {"N": 3, "M": 3})
    first, second = (node for node in result.graph.node if node.domain)
    assert first.input[0] == second.input[0]


@pytest.mark.device
def test_sizes_may_come_from_a_node_that_is_not_fused():
    model = parse("""g (float[N] x, float[1] w) => (float[?] y) {
        i = NonZero(x)  n = Shape<start=1>(i)  e = Expand(w, n)  y = Tanh(e) }""")
    assert_device_agrees(model, {"N": 4}, {"N": 9})


def test_a_shape_that_depends_on_data_stays_behind():
    model = parse("g (float[N] x, int64[2] shape) => (float[?,?] y) { r = Reshape(x, shape)  y = Neg(r) }")
    assert bodies(optimized(model)) == ["(Reshape)", "Neg"]


def test_what_decides_a_size_is_strict():
    model = parse(
        """g (float[N,8] x) => (int64[2,?] i, float[N,8] y) {
        a = MatMul(x, w)  r = Relu(a)  i = NonZero(r)  y = MatMul(r, w) }""",
        w=random(8, 8),
    )
    assert [attributes(node)["precision"] for node in optimized(model).graph.node if node.domain] == ["fp32", "tf32"]


@pytest.mark.device
def test_a_model_that_cannot_be_converted_keeps_its_opset():
    model = parse(
        """g (float[2,3,4] x) => (float[2,3,4] y) {
        r = RandomUniformLike<low=1.0, high=1.0>(x)  m = Mul(x, r)  y = Softmax(m) }""",
        opset=11,
    )
    result = assert_device_agrees(model)
    assert [entry.version for entry in result.functions[0].opset_import] == [11]
    assert "stays at opset 11" in hexopt.optimize(model).notes[0]


@pytest.mark.device
def test_values_that_only_lead_to_a_shape_get_no_kernel():
    model = parse("""g (float[N] x, float[1] w) => (float[?] y) {
        a = Softmax(x)  b = Concat<axis=0>(a, a)  c = Softmax(b)  n = Shape(c)  e = Expand(w, n)  y = Tanh(e) }""")
    result = optimized(model, skip="read_sizes_at_source")
    assert "Softmax" not in " ".join(bodies(result))
    assert_device_agrees(model)
