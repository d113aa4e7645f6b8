import dataclasses
import re

import numpy as np
import pytest

from hexopt.kernels.maps import direct
from tests.harness import assert_close, cpu_session, device_session, feeds_for, parse, random
from tests.kernels.inspection import kernels_for, machine_code
from tests.kernels.maps.convolutions import Layer
from tests.kernels.whole import as_one_node

LAST = ("last", "last")
DEPTHWISE = Layer(8, 1, 1, (3, 3), pad=1)

# With the images to run each at: whole vectors, odd sizes that no tile divides, and single rows or no images at all.
CASES = {
    "depthwise": (DEPTHWISE, [(2, 5, 8), (1, 7, 3), (0, 4, 4)]),
    "depthwise channels last": (dataclasses.replace(DEPTHWISE, layouts=LAST), [(2, 5, 7), (1, 1, 2)]),
    "strided without padding": (Layer(3, 1, 2, (5, 3), stride=2), [(1, 13, 9)]),
    "half precision": (Layer(8, 1, 1, (9,), pad=4, dilation=2, dtype=np.float16), [(2, 24)]),
    "groups of four in 3-D": (Layer(2, 4, 4, (2, 3, 3), pad=1, layouts=LAST), [(1, 2, 3, 5)]),
    "stem": (Layer(1, 3, 12, (7, 7), stride=2, pad=3, layouts=("first", "last")), [(1, 11, 16)]),
    "transposed": (Layer(3, 2, 1, (4, 4), stride=2, pad=1, transposed=True), [(2, 3, 6)]),
    "transposed with a missing tap": (Layer(2, 1, 2, (5,), stride=3, pad=1, transposed=True, layouts=LAST), [(1, 7)]),
}


@pytest.mark.device
@pytest.mark.parametrize("name", CASES)
def test_against_float64(name, monkeypatch):
    monkeypatch.setattr(direct, "_BUSY_THREADS", 0)  # so that a small image gets the tiles of a large one
    layer, images = CASES[name]
    assert [kernel.name for kernel in kernels_for(layer.model(), *layer.shapes(*images[0]))] == ["direct"]
    session = device_session(layer.model())
    for feed in (layer.feed(*sizes) for sizes in images):
        expected = layer.reference(feed).astype(layer.dtype)
        assert_close(session.run(None, feed), [expected], 2e-3 if layer.dtype == np.float16 else 2e-6)


@pytest.mark.parametrize(
    ("layouts", "loads"), [(("first", "first"), {"128": 10, "": 22}), (LAST, {"128": 42})], ids=["first", "last"]
)
def test_a_depthwise_tile_reads_each_input_once_and_in_vectors(layouts, loads):
    """A tile of 4 x 4 reads 6 x 6 inputs, 9 weights, a bias and the residual; one of 2 x 4 does so for 4 channels."""
    layer = dataclasses.replace(DEPTHWISE, groups=96, layouts=layouts)
    code = machine_code(*kernels_for(layer.model(), *layer.shapes(8, 56, 56)))
    found = re.findall(r"LDG\.E\.?(\d*)", code)
    assert {bits: found.count(bits) for bits in found} == loads
    assert set(re.findall(r"STG\S*", code)) == {"STG.E.128"}


def test_other_sizes_of_one_class_share_the_source():
    layer = Layer(32, 1, 1, (3, 3), stride=2, layouts=LAST)
    sources = {kernels_for(layer.model(), *layer.shapes(*sizes))[0].source for sizes in [(9, 113, 130), (40, 77, 64)]}
    assert len(sources) == 1


@pytest.mark.parametrize(
    ("layer", "image"),
    [
        (Layer(1, 16, 16, (3, 3), pad=1), (14, 14)),
        (Layer(1, 3, 192, (16, 16), stride=16), (64, 64)),
        (Layer(1, 96, 8, (1, 1)), (1, 1)),
    ],
    ids=["many channels", "patches", "one pixel"],
)
def test_a_convolution_that_fills_a_tile_is_a_product(layer, image):
    assert "direct" not in [kernel.name for kernel in kernels_for(layer.model("tf32", image), *layer.shapes(2, *image))]


@pytest.mark.device
def test_an_input_that_an_earlier_launch_computes_is_loaded():
    text = """g (float[N,16,H,W] x) => (float[N,16,H,W] y, float[N,16,H,W] z) {
        t = Conv(x, pointwise)
        y = Conv<group=16, pads=[1,1,1,1]>(t, depthwise)
        z = Tanh(y)
    }"""
    model = parse(text, pointwise=random(16, 16, 1, 1), depthwise=random(16, 1, 3, 3))
    feed = feeds_for(model, N=1, H=5, W=4)
    names = [kernel.name for kernel in kernels_for(as_one_node(model), feed["x"].shape)]
    assert names[1:] == ["direct"]
    assert_close(device_session(as_one_node(model)).run(None, feed), cpu_session(model).run(None, feed))
