"""ONNX's own cases have fixed shapes. These have dynamic ones, down to 1 and, where ONNX Runtime can, to 0."""

import numpy as np
import pytest

from tests.harness import assert_device_agrees, device_session, feeds_for, optimized, parse, run_on_device
from tests.kernels.inspection import kernels_for
from tests.passes.snippets import snippet

pytestmark = pytest.mark.device

IMAGES = "float[N,4,H,W] x, float[4] s, float[4] b"
ODD, ONES, EMPTY = {"N": 2, "H": 5, "W": 7}, {"N": 1, "H": 1, "W": 1}, {"N": 0}


@pytest.mark.parametrize(
    ("body", "sizes"),
    [
        ("v = Abs(b)  y = BatchNormalization(x, s, b, s, v)", [ODD, EMPTY]),
        ("y, y1, y2 = BatchNormalization<training_mode=1>(x, s, b, s, b)", [ODD]),
        ("y = InstanceNormalization(x, s, b)", [ODD, ONES]),
        ("y = GroupNormalization<num_groups=2>(x, s, b)", [ODD]),
        ("y = MeanVarianceNormalization(x)", [ODD]),
        ("r = Relu(x)  y = LpNormalization<axis=1, p=1>(r)", [ODD]),
        ("y = LRN<size=5, alpha=0.5>(x)", [ODD]),
        ("y, y1, y2 = DynamicQuantizeLinear(x)", [ODD]),
        ("q = QuantizeLinear(x, s, `np.int8([1, 2, 3, 4])`)  y = DequantizeLinear(q, b)", [ODD, EMPTY]),
        ("y = Pad(x, `[1, 0, -1, 2, 0, 1, 2, -1]`, `1.5`)", [ODD, ONES, EMPTY]),
        ('y = Pad<mode="edge">(x, `[2, -1, 3, 1]`, "", `[-2, 1]`)', [ODD, ONES]),
        ('y = Pad<mode="reflect">(x, `[2, -1, 1, 1]`, "", `[2, 3]`)', [ODD, EMPTY]),
        ('y = Pad<mode="wrap">(x, `[1, 1]`, "", `[3]`)', [ODD, ONES]),
        ("d = Shape<start=2>(x)  p = Sub(d, `[4, 3]`)  y = Pad(x, p, `2.0`, `[1]`)", [ODD, {"H": 2, "W": 3}]),
        ("y = ThresholdedRelu<alpha=0.25>(x)", [ODD, EMPTY]),
    ],
)
def test_images(body, sizes):
    assert_device_agrees(snippet(IMAGES, body), *sizes)


@pytest.mark.parametrize(
    ("inputs", "equation"),
    [
        ("float[N,H,2,4] a, float[N,W,2,4] b", "bqhd,bkhd->bhqk"),
        ("float[N,2,H,W] a, float[N,W,2,4] b", "bhqk, bkhd -> bqhd"),
        ("float[N,H,W] a, float[1,4,W] b", "...ij,...kj"),
        ("float[H,H,N] a, float[H,W,2] b", "iin,iwz->wn"),
        ("int32[N,H] a, int32[H,W] b, int32[W,4] c", "ij,jk,kl->li"),
        ("double[H] a, double[W] b", "j,i"),
        ("float[H,N,H] a", "iji"),
    ],
)
def test_einsum(inputs, equation):
    names = ", ".join(each.split()[-1] for each in inputs.split(", "))
    assert_device_agrees(snippet(inputs, f'y = Einsum<equation="{equation}">({names})'), ODD, ONES)


@pytest.mark.parametrize(
    "body",
    [
        "j = Sub(i, `3`)  y = OneHot<axis=0>(j, `2.5`, `[-1.0, 2.0]`)",
        "s = Shape<start=1>(x)  y = OneHot(i, s, `[0, 1]`)",
        "j = Cast<to=2>(i)  y = Shrink<bias=1.5, lambd=1.5>(j)",
        "y = EyeLike<k=-1, dtype=7>(x)",
        "y = ReverseSequence<batch_axis=0, time_axis=1>(x, `[0, 2, 3]`)",
        "j = Min(i, `2`)  y, y1 = SoftmaxCrossEntropyLoss<ignore_index=1>(x, j)",
        "s = Size(i)  n = Cast<to=1>(s)  y = Range(`0.0`, n, `1.0`)",
    ],
)
def test_matrices(body):
    assert_device_agrees(snippet("float[N,W] x, int64[N] i", body), {"W": 7})


@pytest.mark.parametrize("aligned", [0, 1])
def test_affine_grid(aligned):
    body = f"s = Shape(x)  y = AffineGrid<align_corners={aligned}>(theta, s)"
    assert_device_agrees(snippet("float[N,1,H,W] x, float[N,2,3] theta", body), ODD, ONES)


def test_einsum_over_an_empty_axis_is_zero():
    model = snippet("float[N,H,W] a, float[H,W] b", 'y = Einsum<equation="nhw,kw->kn">(a, b)')
    for (y,) in run_on_device(optimized(model), feeds_for(model, W=0), feeds_for(model, N=0)):
        assert y.shape[0] == 3
        assert not y.any()


@pytest.mark.parametrize(
    ("body", "sizes", "complaint"),
    [
        ('y = Pad<mode="edge">(x, `[1, 1]`, "", `[1]`)', {"W": 0}, "no elements to repeat"),
        ("y = Pad(x, `[0, -1, 0, -1]`)", {"W": 1}, "cannot be padded"),
        ("y = ReverseSequence<batch_axis=0, time_axis=1>(x, `[0, 2, 3]`)", {"W": 2}, "a length is out of range"),
    ],
)
def test_sizes_that_do_not_fit_fail_the_run(body, sizes, complaint):
    model = snippet("float[N,W] x", body)
    with pytest.raises(Exception, match=complaint):
        device_session(optimized(model)).run(None, feeds_for(model, **sizes))


def test_windows_of_windows_share_their_elements():
    """Six differences in a row need seven neighbours, not 64."""
    steps = (
        f"a{n} = Slice(x{n}, one, far) b{n} = Slice(x{n}, zero, last) x{n + 1} = Sub(a{n}, b{n})" for n in range(6)
    )
    bounds = {name: np.array([value]) for name, value in {"zero": 0, "one": 1, "last": -1, "far": 2**62}.items()}
    model = parse(f"g (float[n] x0) => (float[m] x6) {{ {' '.join(steps)} }}", **bounds)
    (kernel,) = kernels_for(assert_device_agrees(model, {"n": 20}, {"n": 7}, {"n": 3}), (20,))
    assert kernel.source.count("input0[") <= 2 * 7
