import pytest

from tests.passes.snippets import assert_simplifies

INPUTS = "float[N,3,4] x, float[N,3,4] z, float[3,4,N] other, float[N] row"
THERE = "t = Transpose<perm=[1,2,0]>(x)  u = Transpose<perm=[1,2,0]>(z)"
BACK = "y = Transpose<perm=[2,0,1]>(b)"


@pytest.mark.parametrize(
    ("middle", "expected"),
    [
        ("a = Tanh(t)  b = Clip(a, `0.`)", "Tanh Clip"),
        ("a = Mul(t, `[[1.], [2], [3], [4]]`)  b = Sub(`2.`, a)", "Mul Sub"),
        ("c = Less(t, u)  b = Where(c, t, u)", "Less Where"),
        ("b = Add(t, other)", "Transpose Add"),
        ("m = ReduceMean(t, `[0, -1]`)  b = Sub(t, m)", "ReduceMean Sub"),
        ("b = ArgMax<axis=1>(t)", "ArgMax"),
        ("b = Softmax<axis=1>(t)", "Softmax"),
        ("b = Concat<axis=-2>(t, u)", "Concat"),
        ("p, q = Split<axis=1, num_outputs=2>(t)  b = Mul(p, q)", "Split Mul"),
        ("b = Slice(t, `[1, -1]`, `[3, -9]`, `[0, -2]`, `[1, -1]`)", "Slice"),
        ("b = Pad(t, `[1, 0, 2, 0, 3, 0]`, `5.`)", "Pad"),
    ],
)
def test_transposes_cancel_through(middle, expected):
    assert_simplifies(INPUTS, f"{THERE}  {middle}  {BACK}", expected, {"N": 2}, {"N": 1})


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Add(t, u)", "Add Transpose"),
        ("y = ReduceMax<keepdims=0>(t, `[2]`)", "ReduceMax"),
        ("a = ReduceMax<keepdims=0>(t, `[0]`)  y = Transpose(a)", "ReduceMax"),
        ("a = Tanh(t)  y = Transpose<perm=[0,2,1]>(a)", "Tanh Transpose"),
        (f"y1 = Tanh(t)  b = Exp(y1)  {BACK}", "Tanh Transpose Exp"),
        ("y = Tanh(t)", "Transpose Tanh"),
        ("y = Tanh(t)  y1 = Exp(t)", "Transpose Tanh Exp"),
        ("y = Add(t, other)", "Transpose Add"),
        (f"b = Add(t, row)  {BACK}", "Transpose Add Transpose"),
        (f"b = CumSum(t, `1`)  {BACK}", "Transpose CumSum Transpose"),
        (f"b = Slice(t, `i32([1])`, `i32([3])`, `i32([0])`)  {BACK}", "Transpose Slice Transpose"),
        (
            f"q = QuantizeLinear(t, `0.1`)  b = DequantizeLinear(q, `0.1`)  {BACK}",
            "Transpose QuantizeLinear DequantizeLinear Transpose",
        ),
    ],
)
def test_transposes_move_only_to_become_fewer(body, expected):
    assert_simplifies(INPUTS, f"{THERE}  {body}", expected, {"N": 2})


def test_an_old_softmax_depends_on_the_layout():
    body = f"t = Transpose<perm=[1,2,0]>(x)  b = Softmax<axis=1>(t)  {BACK}"
    assert_simplifies(INPUTS, body, None, opset=11)
