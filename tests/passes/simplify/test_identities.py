import pytest

from tests.harness import op_types, optimized, parse
from tests.passes.checks import assert_becomes, assert_unchanged
from tests.passes.snippets import assert_simplifies


def test_identities_go_and_the_output_keeps_its_name():
    assert_becomes("g (float[N] x) => (float[N] y) { a = Identity(x)  b = Neg(a)  y = Identity(b) }", "Neg")


def test_an_identity_that_names_an_output_stays():
    assert_unchanged(
        "g (float[N] x) => (float[N] y, float[N] a, float[N] b) { y = Identity(x)  a = Neg(x)  b = Identity(a) }"
    )


def test_inference_dropout_goes():
    assert_becomes("g (float[N] x) => (float[N] y) <float r = {0.5}> { d = Dropout(x, r)  y = Neg(d) }", "Neg")


def test_dropout_stays_if_it_may_train_or_its_mask_is_read():
    assert_unchanged("g (float[N] x) => (float[N] y, bool[N] m) <float r = {0.5}> { d, m = Dropout(x, r)  y = Neg(d) }")
    model = parse("g (float[N] x, bool t) => (float[N] y) <float r = {0.5}> { d = Dropout(x, r, t)  y = Neg(d) }")
    assert op_types(optimized(model, target="onnx")) == ["Dropout", "Neg"]


@pytest.mark.parametrize(
    "node", ["Mul(x, one)", "Mul(one, x)", "Div(x, one)", "Cast<to=1>(x)", "Expand(x, row)", "Reshape(x, same)"]
)
def test_what_changes_nothing_goes(node):
    assert_becomes(
        f"g (float[N,3] x) => (float[N,3] y) <float[1] one = {{1}}, int64[2] row = {{1, 3}}, int64[2] same = {{0, 3}}> "
        f"{{ a = {node}  y = Neg(a) }}",
        "Neg",
    )


@pytest.mark.parametrize(
    ("node", "constant", "shape"),
    [
        ("Mul(x, c)", "float c = {1.0000001}", "N,3"),
        ("Mul(x, c)", "float[1,1,1] c = {1}", "1,N,3"),
        ("Div(c, x)", "float c = {1}", "N,3"),
        ("Expand(x, c)", "int64[2] c = {3, 3}", "3,3"),
        ("Reshape(x, c)", "int64[2] c = {3, -1}", "3,N"),
    ],
)
def test_what_almost_changes_nothing_stays(node, constant, shape):
    assert_unchanged(f"g (float[N,3] x) => (float[{shape}] y) <{constant}> {{ a = {node}  y = Softmax(a) }}", {"N": 1})


def test_a_default_that_can_be_overridden_is_no_constant():
    assert_unchanged("g (float[N] x, float one = {1}) => (float[N] y) { a = Mul(x, one)  y = Neg(a) }")


@pytest.mark.parametrize(
    "node",
    [
        *("Add(`0.`, x)", "Sub(x, `[0., 0, 0]`)", "Pow(x, `1`)", "Max(x, `-inf`)", "Min(`inf`, x)", "Max(x, x)"),
        *("Sum(x)", "Concat<axis=0>(x)", "Split<num_outputs=1>(x)", "Tile(x, `[1, 1, 1]`)", "LeakyRelu<alpha=1.0>(x)"),
        *("Pad(x, `[0] * 6`, `2.`)", "Slice(x, `[0, -3]`, `[END, 3]`, `[0, -1]`)", "Gather<axis=2>(x, `[0, 1, 2]`)"),
        *("ReduceMean(x, `[1]`)", "ReduceSum<noop_with_empty_axes=1>(x)", "MaxPool<kernel_shape=[1]>(x)"),
        *("Dropout(x, `0.5`, `False`)", "Clip(x, `-inf`, `inf`)"),
    ],
)
def test_no_ops_go(node):
    assert_simplifies("float[N,1,3] x", f"a = {node}  y = Tanh(a)", "Tanh")


@pytest.mark.parametrize(
    "node",
    [
        *("Add(x, `1e-30`)", "Sub(`0.`, x)", "Add(x, `[[0.], [0]]`)", "Pow(`1.`, x)", "Sum(x, x)", "Clip(x)"),
        *("Tile(x, `[1, 2, 1]`)", "Pad(x, `[0, 0, 1, 0, 0, -1]`)", "Slice(x, `[-1]`, `[-9]`, `[2]`, `[-1]`)"),
        *("Slice(x, `[0]`, `[3]`)", "Gather<axis=2>(x, `[0, 2, 1]`)", "ReduceMean(x, `[0]`)", "ReduceL2(x, `[1]`)"),
        *("MaxPool<kernel_shape=[1], strides=[2]>(x)", "MaxPool<kernel_shape=[3], pads=[1,1]>(x)", "LeakyRelu(x)"),
    ],
)
def test_near_no_ops_stay(node):
    assert_simplifies("float[N,1,3] x", f"a = {node}  y = Tanh(a)", None)


def test_a_zero_that_decides_the_sign_of_an_infinity_stays():
    assert_simplifies("float[N] x", "z = Mul(x, `0.`)  a = Add(z, `0.`)  y = Div(`1.`, a)", None)


def test_old_spellings_of_no_ops_go():
    body = "a = Pad<pads=[0,0]>(x)  b = Slice<starts=[0], ends=[9]>(a)  y = Tanh(b)"
    assert_simplifies("float[3] x", body, "Tanh", opset=9)


RESHAPE = """g (float[N,S,4] x, float[M,1] z) => (float[?,?,?] y)
    <int64[1] at0 = {{0}}, int64[1] at1 = {{1}}, int64[1] two = {{2}}, int64[1] four = {{4}}, int64[1] rest = {{-1}}> {{
    dims = Shape(x)  n = Gather(dims, at0)  s = Gather(dims, at1)  m = Shape<end=1>(z)
    target = Concat<axis=0>({})  y = Reshape(x, target) }}"""


def test_a_computed_target_becomes_a_constant():
    text = RESHAPE.format("n, s, two, two").replace("?,?,?", "?,?,?,?")
    assert_becomes(text, "Reshape", {"N": 2, "S": 5}, {"N": 0, "S": 5})


@pytest.mark.parametrize("target", ["s, n, four", "m, rest, four", "n, four, s"])
def test_a_target_stays_computed_where_a_constant_could_differ(target):
    result = optimized(parse(RESHAPE.format(target)), target="onnx")
    assert result.graph.node[-1].input[1] == result.graph.node[-2].output[0]
