"""Convolutions, pools and resampling at the corners that random attributes do not reach."""

import numpy as np
import pytest

from tests.harness import (
    assert_close,
    assert_device_agrees,
    cpu_session,
    device_session,
    feeds_for,
    op_types,
    optimized,
    parse,
    random,
    run_on_device,
)
from tests.kernels.inspection import kernels_for

WEIGHTS = {"w": random(2, 2, 3, 3), "double": np.float32([1, 1, 2, 2]), "odd": np.float32([1, 1, 0.7, 1])}


def model_of(nodes, x="float[N,2,H,W]", y="float[A,B,C,D]", opset=23):
    return parse(f"g ({x} x) => ({y} y) {{ {nodes} }}", opset, **WEIGHTS)


@pytest.mark.device
@pytest.mark.parametrize(
    ("nodes", "sizes"),
    [
        ("y = Conv<pads=[2,2,2,2]>(x, w)", [{"N": 0}, {"H": 0}]),
        ("y = MaxPool<kernel_shape=[2,3], strides=[2,2]>(x)", [{"H": 1, "W": 2}, {"W": 1}]),
        ('t = SpaceToDepth<blocksize=2>(x)  y = DepthToSpace<blocksize=2, mode="CRD">(t)', [{"H": 2, "W": 8}]),
        ("p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)  s = Shape(x)  y = Resize(p, , , s)", [{"H": 7, "W": 10}]),
    ],
    ids=["empty", "window larger than the image", "blocks", "sizes from a shape"],
)
def test_dynamic_corners(nodes, sizes):
    assert_device_agrees(model_of(nodes), *sizes)


@pytest.mark.device
@pytest.mark.parametrize(
    ("nodes", "opset"), [("y = GlobalLpPool<p=3>(x)", 17), ("y = Upsample<scales=[1.0,1.0,2.0,1.5]>(x)", 7)]
)
def test_operators_of_older_opsets(nodes, opset):
    assert_device_agrees(model_of(nodes, opset=opset))


@pytest.mark.device
def test_a_window_that_does_not_fit_fails_the_run():
    model = model_of("y = Conv(x, w)")
    with pytest.raises(Exception, match="a window of 3 does not fit on an axis of 2"):
        device_session(optimized(model)).run(None, feeds_for(model, H=2))


@pytest.mark.device
@pytest.mark.parametrize("padding", ["zeros", "reflection"])
def test_no_grid_leads_outside_the_image(padding):
    node = f'y = GridSample<padding_mode="{padding}">(x, grid)'
    model = parse(f"g (float[1,1,2,3] x, float[1,1,4,2] grid) => (float[1,1,1,4] y) {{ {node} }}")
    grid = np.float32([np.nan, 0, -np.inf, 1e30, -1e19, np.inf, 0.1, 0.2]).reshape(1, 1, 4, 2)
    feed = {"x": random(1, 1, 2, 3), "grid": grid}
    ((found,),) = run_on_device(optimized(model), feed)
    expected = cpu_session(model).run(None, feed | {"grid": np.where(abs(grid) < 1, grid, 0)})
    assert_close([found[..., 3:]], [expected[0][..., 3:]])


@pytest.mark.parametrize(
    "node",
    [
        'Conv<auto_pad="SAME_UPPER", strides=[5,1]>(x, w)',
        'ConvTranspose<auto_pad="SAME_UPPER", strides=[4,1]>(x, w)',
        'MaxPool<auto_pad="SAME_UPPER", kernel_shape=[2,2], dilations=[2,2]>(x)',
        'MaxPool<auto_pad="VALID", kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)',
        "Resize(x, , odd)",
        'Resize<mode="linear", antialias=1>(x, , double)',
    ],
)
def test_what_is_in_doubt_stays_behind(node):
    assert op_types(optimized(model_of(f"y = {node}"))) == [node.split("<")[0].split("(")[0]]


def test_scales_are_part_of_the_function_and_a_short_weight_is_not():
    (resize,) = optimized(model_of("y = Resize(x, , double)")).graph.node
    (conv,) = optimized(
        parse("g (float[1,2,W] x) => (float[1,2,V] y) { y = Conv(x, w) }", w=random(2, 2, 3))
    ).graph.node
    assert (len(resize.input), len(conv.input)) == (2, 3)  # with `sizes`


@pytest.mark.parametrize(("scale", "by_integers"), [(2, True), (0.25, True), (1.5, False)])
def test_whole_scales_need_no_float_coordinates(scale, by_integers):
    model = parse("g (float[H,W] x) => (float[A,B] y) { y = Resize(x, , s) }", s=np.float32([scale, scale]))
    (kernel,) = kernels_for(optimized(model), (16, 16))
    assert ("convert<float>(" not in kernel.source) == by_integers


@pytest.mark.parametrize(("pads", "launches"), [("[0,0,1,1]", 1), ("[0,0,0,0]", 2)], ids=["whole phases", "cropped"])
def test_a_transposed_convolution_is_a_product(pads, launches):
    node = f"y = ConvTranspose<strides=[2,2], pads={pads}>(x, w)"
    model = parse(f"g (float[1,64,H,W] x) => (float[1,32,A,B] y) {{ {node} }}", w=random(64, 32, 3, 3))
    kernels = kernels_for(optimized(model), (1, 64, 16, 16))
    assert len(kernels) == launches
    assert kernels[0].name.startswith("matmul")
