import pytest

from tests.passes.checks import assert_becomes, assert_unchanged


@pytest.mark.parametrize(("opset", "expected"), [(13, "Shape Gather"), (18, "Shape")])
def test_a_dimension_is_read_from_the_input(opset, expected):
    text = """g (float[N,S,4] x) => (int64[1] y) <int64 at = {0}, int64[1] axes = {0}> {
        t = Transpose<perm=[1,0,2]>(x)  dims = Shape(t)  s = Gather(dims, at)  y = Unsqueeze(s, axes) }"""
    assert_becomes(text, expected, {"N": 2, "S": 5}, opset=opset)


def test_a_shape_is_put_together_from_the_inputs():
    text = "g (float[N,4] x, float[4,M] z) => (int64[2] y) { m = MatMul(x, z)  y = Shape(m) }"
    assert_becomes(text, "Shape Shape Concat", {"N": 2, "M": 5})


@pytest.mark.parametrize("node", ["Add(x, z)", "Concat<axis=0>(x, z)"])
def test_a_size_that_no_input_has_is_read_where_it_was(node):
    assert_unchanged(f"g (float[N] x, float[M] z) => (int64[1] y) {{ t = {node}  y = Shape(t) }}", {"N": 1, "M": 5})


def test_an_axis_that_the_model_needs_filled_is_known_to_be():
    text = """g (float[N,S,4] x) => (float[?,?] y, float[?,?] z) <int64[1] rest = {-1}, int64[2] rows = {0, -1}> {
        n = Shape<end=1>(x)  target = Concat<axis=0>(n, rest)  t = Tanh(x)
        y = Reshape(t, target)  z = Reshape(x, rows) }"""
    assert_becomes(text, "Tanh Reshape Reshape", {"N": 2, "S": 5}, {"N": 2, "S": 0})
