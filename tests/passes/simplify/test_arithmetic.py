import pytest

from tests.passes.snippets import assert_simplifies


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = Neg(x)  b = Neg(a)  y = Tanh(b)", "Tanh"),
        ("a = Relu(x)  y = Relu(a)", "Relu"),
        ("a = Relu(x)  y = Abs(a)", "Relu"),
        ("a = Sigmoid(x)  y = Relu(a)", "Sigmoid"),
        ("a = Tanh(x)  y = Relu(a)", None),
        ("a = Floor(x)  y = Ceil(a)", "Floor"),
        ("a = Neg(x)  y = Abs(a)", "Abs"),
        ("a = Abs(x)  y = Neg(a)", None),
        ("a = Neg(z)  y = Add(a, x)", "Sub"),
        ("a = Neg(z)  y = Sub(x, a)", "Add"),
        ("a = Neg(z)  y = Sub(a, x)", None),
        ("a = Reciprocal(z)  y = Mul(a, x)", "Div"),
        ("y1 = Reciprocal(z)  y = Mul(y1, x)", None),
    ],
)
def test_signs_and_repeats(body, expected):
    assert_simplifies("float[N,3] x, float[3] z", body, expected)


def test_the_magnitude_of_an_integer_may_be_negative():
    assert_simplifies("int32[N] x", "a = Abs(x)  y = Relu(a)", None)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = Clip(x, `-1.`, `0.5`)  y = Clip(a, `-0.5`, `1.`)", "Clip"),
        ("a = Clip(x, `-1.`, `-0.5`)  y = Clip(a, `0.5`, `1.`)", "Clip"),
        ("a = Relu(x)  y = Clip(a, , `0.5`)", "Clip"),
        ("i = Div(x, `0.`)  a = Clip(i, `-1.`)  y = Relu(a)", "Div Clip"),
        ("a = Clip(x, `1.`, `-1.`)  y = Relu(a)", None),
        ("a = Clip(x, z)  y = Relu(a)", None),
        ("y1 = Relu(x)  y = Clip(y1, , `0.5`)", None),
    ],
)
def test_clips(body, expected):
    assert_simplifies("float[N] x, float z", body, expected, {"N": 20})


def test_clips_with_attributes():
    assert_simplifies("float[20] x", "a = Relu(x)  y = Clip<max=0.5>(a)", "Clip", opset=9)


@pytest.mark.parametrize(
    ("dtype", "op_type", "first", "second", "merges"),
    [
        ("float", "Mul", "3.", "[2., -1, 5]", True),
        ("float", "Mul", "0.3", "-0.5", True),
        ("float", "Mul", "3e38", "1e-38", False),
        ("float", "Mul", "1e30", "1e30", False),
        ("float", "Mul", "1e-30", "1e-30", False),
        ("float", "Mul", "[2., 3, 4]", "[[2.], [3], [4]]", False),
        ("float16", "Mul", "f16(3)", "f16(3)", False),
        ("int32", "Mul", "i32(70000)", "i32(-70000)", True),
        ("float", "Add", "1.", "0.5", True),
        ("float", "Add", "1.", "1e-10", False),
        ("float", "Add", "12582912.", "-12582912.", False),
        ("int64", "Add", "5", "-7", True),
    ],
)
def test_constants_combine_only_within_rounding(dtype, op_type, first, second, merges):
    body = f"a = {op_type}(x, `{first}`)  y = {op_type}(`{second}`, a)"
    assert_simplifies(f"{dtype}[N,3] x", body, op_type if merges else None)
