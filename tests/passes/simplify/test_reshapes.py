import pytest

from tests.passes.snippets import assert_simplifies


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = Unsqueeze(x, `[1]`)  b = Squeeze(a, `[-4]`)  y = Tanh(b)", "Tanh"),
        ("a = Unsqueeze(x, `[0]`)  y = Unsqueeze(a, `[2]`)", "Unsqueeze"),
        ("a = Squeeze(x, `[2]`)  y = Reshape(a, `[0, 0, 2, 3]`)", "Reshape"),
        ("a = Flatten<axis=2>(x)  y = Reshape(a, `[-1, 3]`)", "Reshape"),
        ("a = Unsqueeze(x, `[0]`)  y = Flatten<axis=2>(a)", None),
        ("a = Flatten<axis=3>(x)  y = Reshape(a, `[0, 2, 3]`)", "Reshape"),
        ("a = ReduceMax<keepdims=0>(x, `[2]`)  y = Unsqueeze(a, `[3]`)", "Reshape"),
        ("a = Gather<axis=2>(x, `-1`)  b = Unsqueeze(a, `[2]`)  y = Tanh(b)", "Tanh"),
        ("y = ReduceMax<keepdims=0>(x, `[3]`)", None),
        ("a = Squeeze(x, `[2]`)  b = Tanh(a)  y = Unsqueeze(b, `[2]`)", "Tanh"),
        ("a = Squeeze(x, `[2]`)  b = Sub(`2.`, a)  y = Unsqueeze(b, `[2]`)", "Sub"),
        ("a = Squeeze(x, `[2]`)  b = Softmax(a)  y = Unsqueeze(b, `[2]`)", None),
        ("a = Squeeze(x, `[2]`)  y1 = Tanh(a)  y = Unsqueeze(y1, `[2]`)", None),
    ],
)
def test_runs_of_reshapes(body, expected):
    assert_simplifies("float[N,S,1,6] x", body, expected, {"N": 2, "S": 5}, {"N": 0, "S": 5}, {"N": 2, "S": 0})


@pytest.mark.parametrize(("allowzero", "expected"), [(1, "Reshape"), (0, None)])
def test_a_target_that_is_data_may_copy_a_size(allowzero, expected):
    body = f"t = Mul(i, `0`)  s = Add(t, `[3, 2]`)  a = Unsqueeze(x, `[0]`)  y = Reshape<allowzero={allowzero}>(a, s)"
    assert_simplifies("float[6] x, int64[2] i", body, expected and f"Mul Add {expected}")


def test_axes_as_attributes():
    body = "a = Unsqueeze<axes=[0]>(x)  y = Unsqueeze<axes=[2]>(a)"
    assert_simplifies("float[N,S] x", body, "Unsqueeze", {"N": 0}, opset=9)
