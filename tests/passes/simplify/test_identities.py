import pytest

from tests.harness import op_types, optimized, parse
from tests.passes.checks import assert_becomes, assert_unchanged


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
    assert_unchanged(f"g (float[N,3] x) => (float[{shape}] y) <{constant}> {{ a = {node}  y = Neg(a) }}", {"N": 1})


def test_a_default_that_can_be_overridden_is_no_constant():
    assert_unchanged("g (float[N] x, float one = {1}) => (float[N] y) { a = Mul(x, one)  y = Neg(a) }")


def test_cast_like_becomes_cast_only_for_a_known_type():
    result = assert_becomes("g (float[N] x, double[N] d) => (double[N] y) { y = CastLike(x, d) }", "Cast")
    assert result.graph.node[0].name.startswith("resolve_cast_like")
    assert_unchanged(
        "g (double[N] x, float[N] f) => (float[N] y) { q = com.microsoft.QuickGelu(f)  y = CastLike(x, q) }"
    )


@pytest.mark.parametrize(
    ("inner", "outer", "expected"),
    [("<perm=[1,2,0]>", "<perm=[2,0,1]>", "Neg"), ("", "", "Neg"), ("", "<perm=[0,2,1]>", "Transpose Neg")],
)
def test_transposes_compose(inner, outer, expected):
    text = f"g (float[2,3,4] x) => (float[?,?,?] y) {{ a = Transpose{inner}(x)  b = Transpose{outer}(a)  y = Neg(b) }}"
    assert_becomes(text, expected)


def test_transposes_of_an_unknown_rank_stay():
    assert_unchanged(
        "g (float[2,3] x) => (float[?,?] y) { q = com.microsoft.QuickGelu(x)  a = Transpose(q)  y = Transpose(a) }"
    )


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
    assert op_types(result)[-2:] == ["Concat", "Reshape"]
