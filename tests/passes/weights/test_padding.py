import numpy as np
import pytest

from tests.harness import random
from tests.passes.checks import assert_becomes

SIZES = [{"H": 5, "W": 6}, {"N": 0, "H": 4, "W": 4}, {"H": 3, "W": 3}]


def check(window, folds, pad="Pad(x, pads, fill)", pads=(0, 0, 1, 0, 0, 0, 0, 1), fill=0, image="H,W", **keywords):
    text = f"g (float[N,2,{image}] x) => (float[N,C,P,Q] y) {{ p = {pad} y = {window} }}"
    weights = {"w": random(2, 2, 3, 3), "pads": np.int64(pads), "fill": np.array(fill, np.float32)}
    name = window.split("(")[0].split("<")[0]
    assert_becomes(text, name if folds else f"Pad {name}", *SIZES, **weights, **keywords)


@pytest.mark.parametrize("attributes", ["", "<pads=[0,1,1,0], strides=[2,2]>", '<auto_pad="VALID">'])
def test_zeros_go_into_a_conv(attributes):
    check(f"Conv{attributes}(p, w)", True)


def test_every_spelling_of_pad_goes_into_a_conv():
    check("Conv(p, w)", True, pad="Pad<pads=[0,0,1,1,0,0,1,1]>(x)", opset=7)
    check("Conv(p, w)", True, pad="Pad(x, pads)", opset=11)
    check("Conv(p, w)", True, pad="Pad(x, pads, , axes)", pads=(1, 0, 0, 2), axes=np.int64([-1, 2]))


@pytest.mark.parametrize(
    "change",
    [
        {"fill": 1.5},
        {"pad": "Pad<pads=[0,0,1,1,0,0,1,1], value=1.0>(x)", "opset": 10},
        {"pad": 'Pad<mode="reflect">(x, pads)'},
        {"pads": (0, 0, -1, 0, 0, 0, 1, 1)},
    ],
)
def test_other_borders_stay_before_a_conv(change):
    check("Conv(p, w)", False, **change)


def test_a_pad_stays_before_a_conv_that_pads_to_the_same_size():
    check('Conv<auto_pad="SAME_UPPER", strides=[2,2]>(p, w)', False)


@pytest.mark.parametrize(("image", "folds"), [("4,4", True), ("H,W", False)])
def test_a_border_as_wide_as_the_kernel_needs_an_image_that_is_not_empty(image, folds):
    check("Conv(p, w)", folds, pads=(0, 0, 4, 4, 0, 0, 4, 4), image=image)


@pytest.mark.parametrize("opset", [11, 19])
@pytest.mark.parametrize(
    ("attributes", "folds"),
    [
        ("", True),
        (", strides=[2,2]", True),
        (", pads=[0,1,1,0], count_include_pad=1", True),
        (", pads=[0,1,1,0]", False),
        (", strides=[2,2], ceil_mode=1", False),
    ],
)
def test_zeros_go_into_an_average_that_counts_them(attributes, folds, opset):
    check(f"AveragePool<kernel_shape=[3,3]{attributes}>(p)", folds, opset=opset)


def test_a_pool_takes_no_pad_as_wide_as_its_kernel():
    check("AveragePool<kernel_shape=[2,2]>(p)", False, pads=(0, 0, 2, 0, 0, 0, 0, 0), image="4,4")


@pytest.mark.parametrize(("fill", "folds"), [(-np.inf, True), (0, False), (-1e30, False)])
def test_only_minus_infinity_goes_into_a_max_pool(fill, folds):
    check("MaxPool<kernel_shape=[3,3], strides=[2,2]>(p)", folds, fill=fill)


def test_zeros_after_a_relu_go_into_a_max_pool():
    text = """g (float[N,2,H,W] x) => (float[N,2,P,Q] y) <int64[8] pads = {0,0,1,1,0,0,1,1}> {
        r = Relu(x) p = Pad(r, pads) y = MaxPool<kernel_shape=[3,3], strides=[2,2]>(p)
    }"""
    assert_becomes(text, "Relu MaxPool", *SIZES)


def test_a_pad_stays_before_a_max_pool_whose_indices_are_used():
    text = """g (float[1,2,4,4] x) => (float[1,2,4,4] y, int64[1,2,4,4] at) <int64[8] pads = {0,0,1,1,0,0,1,1}> {
        p = Pad(x, pads, fill) y, at = MaxPool<kernel_shape=[3,3]>(p)
    }"""
    assert_becomes(text, "Pad MaxPool", fill=np.array(-np.inf, np.float32))
