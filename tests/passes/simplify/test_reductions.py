import pytest

from tests.passes.snippets import assert_simplifies


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = ReduceL2<keepdims=0>(x, `[1]`)  y = Unsqueeze(a, `[1]`)", "ReduceL2"),
        ("a = ReduceMean(x, `[2, 3]`)  y = Flatten(a)", "ReduceMean"),
        ("a = ArgMax<axis=2>(x)  y = Squeeze(a, `[2]`)", "ArgMax"),
        ("a = ReduceSum<keepdims=0>(x, `[1]`)  y = Unsqueeze(a, `[2]`)", None),
        ("y1 = ReduceSum<keepdims=0>(x, `[1]`)  y = Unsqueeze(y1, `[1]`)", None),
        ("a = Gather<axis=-1>(x, `2`)  y = Unsqueeze(a, `[3]`)", "Gather"),
        ("a = Gather<axis=1>(x, `[2, 0, 1, 1]`)  y = Reshape(a, `[0, 2, 2, 4, 5]`)", "Gather"),
        ("a = Gather<axis=1>(x, `[2]`)  y = Squeeze(a, `[1]`)", "Gather"),
        ("a = Gather<axis=1>(x, `2`)  y = Unsqueeze(a, `[2]`)", None),
        ("a = ReduceMean(x, `[-1]`)  y = ReduceMean(a, `[2]`)", "ReduceMean"),
        ("a = ReduceMax<keepdims=0>(x, `[1]`)  y = ReduceMax<keepdims=0>(a, `[1]`)", "ReduceMax"),
        ("a = ReduceMax<keepdims=0>(x, `[1]`)  y = ReduceMax<keepdims=0>(a, `[2]`)", None),
        ("a = ReduceMax(x, `[1]`)  y = ReduceMin(a, `[2]`)", None),
        ("a = ReduceSumSquare(x, `[1]`)  y = ReduceSumSquare(a, `[2]`)", None),
    ],
)
def test_what_follows_a_reduction_or_a_gather(body, expected):
    assert_simplifies("float[N,3,4,5] x", body, expected, {"N": 2}, {"N": 1})


def test_axes_as_attributes():
    body = (
        "a = ReduceSum<axes=[1], keepdims=0>(x)  b = ReduceSum<axes=[1], keepdims=0>(a)  y = Unsqueeze<axes=[1,2]>(b)"
    )
    assert_simplifies("float[N,3,4] x", body, "ReduceSum", opset=11)
