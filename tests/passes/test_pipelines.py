"""What must survive the whole pipeline, for either target."""

import numpy as np
import onnx
import onnx.parser
import pytest

from tests.harness import assert_close, cpu_session, feeds_for, op_types, optimized, parse, random

pytestmark = pytest.mark.parametrize("target", ["onnx", "cuda"])


def assert_same_results(model, result, *feeds):
    for feed in feeds or [feeds_for(model)]:
        assert_close(cpu_session(result).run(None, feed), cpu_session(model).run(None, feed))


def test_the_interface_and_the_documentation_survive(target):
    model = parse("""g (float[2] unread, float[N,3] x, float gain = {1}) => (float[N,3] z, float[N,3] y, float[N,3] x) {
        y = Mul(x, gain)  i = Identity(y)  z = Neg(i) }""")
    onnx.helper.set_model_props(model, {"labels": "ash,elm", "empty": ""})
    model.doc_string, model.graph.doc_string, model.producer_name, model.model_version = "Trees.", "Graph.", "me", 7
    for value in (*model.graph.input, *model.graph.output):
        value.doc_string = f"About {value.name}."
    result = optimized(model, target=target)
    for field in ("doc_string", "producer_name", "model_version"):
        assert getattr(result, field) == getattr(model, field)
    assert {each.key: each.value for each in result.metadata_props} == {"labels": "ash,elm", "empty": ""}
    assert (result.graph.doc_string, result.graph.input, result.graph.output) == (
        "Graph.",
        model.graph.input,
        model.graph.output,
    )
    assert_same_results(model, result, feeds_for(model) | {"gain": np.array(5, np.float32)})


def test_an_unknown_operator_keeps_its_attributes_and_its_constant_inputs(target):
    model = parse(
        """g (float[N] x) => (float[N] y) {
        a = my.Identity<mode="odd", k=[1,2]>(w)  b = my.Identity<mode="odd", k=[1,2]>(w)  y = my.Add(x, a, b) }""",
        w=random(3),
    )
    model.opset_import.add(domain="my", version=3)
    result = optimized(model, target=target)
    assert [(n.domain, n.op_type, n.attribute) for n in result.graph.node] == [
        (n.domain, n.op_type, n.attribute) for n in model.graph.node
    ]
    assert {each.domain: each.version for each in result.opset_import}["my"] == 3


def test_functions_are_simplified_with_their_own_attributes(target):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 18, "local" : 1]>
        g (float[N] x) => (float[N] y) { a = local.Neg<factor = 1.0>(x)  y = local.Neg(a) }
        <domain: "local", opset_import: ["" : 18]> Neg <factor: float = 3.0> (a) => (b) {
            c = Constant<value_float: float = @factor>()  b = Mul(a, c) }""")
    result = optimized(model, target=target)
    assert len(result.graph.node) == 1
    assert_same_results(model, result)


def test_a_stale_declaration_is_neither_believed_nor_kept(target):
    model = parse("""g (float[N,4,2,2] x) => (float[?,4] y, int64[2] s) <float[1,4] t> {
        t = Det(x)  s = Shape(t)  y = Concat<axis=0>(t, t) }""")
    result = optimized(model, target=target)
    assert [each.type.tensor_type.shape.dim[0].dim_param for each in result.graph.value_info if each.name == "t"] == [
        "N"
    ]
    feed = feeds_for(model, N=5)
    assert cpu_session(result).run(["s"], feed)[0].tolist() == [5, 4]


def test_equal_weights_are_stored_once_and_nearly_equal_ones_are_not(target):
    weight = random(64, 64)
    nearly = weight.copy()
    nearly[32, 32] += 1
    model = parse(
        """g (float[N,64] x) => (float[N,64] y) {
        a = MatMul(x, u)  b = Hardmax(a)  c = MatMul(b, v)  d = Hardmax(c)  y = MatMul(d, w) }""",
        u=weight,
        v=nearly,
        w=weight.copy(),
    )
    result = optimized(model, target=target)
    assert sum(np.prod(each.dims) == weight.size for each in result.graph.initializer) == 2
    assert_same_results(model, result)


def test_a_small_result_folds_through_a_large_temporary(target):
    model = parse("""g (float[N] x) => (float[N] y) <int64[2] square = {512, 512}> {
        big = ConstantOfShape<value = float[1] {0.5}>(square)
        total = ReduceSum<keepdims=0>(big)  y = Add(x, total) }""")
    result = optimized(model, target=target)
    assert op_types(result) in (["Add"], ["FusedMap"])
    assert_same_results(model, result)


def test_an_operator_that_runs_only_at_its_own_opset_still_runs(target):
    model = parse("g (int64[N] x) => (int64[N] y) { n = Neg(x)  y = Relu(n) }", 18)
    assert_same_results(model, optimized(model, target=target, opset=23))


DEAD_BRANCH = """g (float[2,3] x) => (float[?] y) <int64[1] flat = {-1}, int64[1] two = {2}, float big = {1e9}> {
    m = ReduceMax<keepdims=0>(x)  c = Less(m, big)
    y = If(c) <then_branch = t () => (float[?] a) { a = Reshape(x, flat) },
        else_branch = f () => (float[?] e) { s = Shape<end=1>(x)  axis = Sub(s, two)  e = Squeeze(x, axis) }> }"""
DOUBLING = " ".join(f"s{n} = Sin(a{n})  a{n + 1} = Add(a{n}, s{n})" for n in range(30))
AFFINE = " ".join(f"m{n} = Mul(x{n}, k)  x{n + 1} = Add(m{n}, b)" for n in range(120))
HAZARDS = {
    "a branch that would fail is never taken": DEAD_BRANCH,
    "an output's shape is stale": "g (float[2,3] x) => (float[5,5] y) { s = Shape(x)  t = Abs(s)  y = Reshape(x, t) }",
    "a bias reads its own residual": """g (float[N,2,8] x) => (float[N,2,8] y) {
        r = Add(x, k)  p = MatMul(r, w)  q = Add(p, b)  y = Add(q, r) }""",
    "unstored constants form diamonds": f"""g (float[N] x) => (float[N] y) <int64[2] square = {{32, 32}}> {{
        a0 = ConstantOfShape<value = float[1] {{0.5}}>(square)  {DOUBLING}  m = ReduceMean<keepdims=0>(a30)
        y = Add(x, m) }}""",
    "one node absorbs a long chain": f"g (float[N,8] x0) => (float[N,8] y) {{ {AFFINE}  y = Gemm(x120, w, b) }}",
    "runtimes differ on a constant": """g (float[3] x) => (float[3] y) <float[3] c = {-inf, 0, 1}, float top = {0.5}> {
        clipped = Clip(c, , top)  y = Add(x, clipped) }""",
}


@pytest.mark.parametrize("hazard", HAZARDS)
def test_the_result_loads_and_agrees_when(target, hazard):
    model = parse(HAZARDS[hazard], w=random(8, 8), b=random(8) / 8, k=1 + random(8, seed=1) / 64)
    assert_same_results(model, optimized(model, target=target))


@pytest.mark.parametrize("opset", [24, 25, 26])
def test_no_operator_is_raised_at_an_opset_where_it_would_not_run(target, opset):
    model = parse("g (float[N] x) => (float[N] y) { s = Sigmoid(x)  y = Mul(x, s) }", opset)
    assert_same_results(model, optimized(model, target=target))
