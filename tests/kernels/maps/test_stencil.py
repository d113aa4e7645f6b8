import os

import numpy as np
import pytest

from hexopt import sim
from tests.harness import assert_close, cpu_session, device_session, feeds_for, parse
from tests.kernels.inspection import kernels_for
from tests.kernels.whole import as_one_node

POOL = "MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)"
RESIZE = 'Resize<mode="linear">(x, , scales)'


def model_of(node, channels_last=False):
    if channels_last:
        nodes = f"x = Transpose<perm=[0,3,1,2]>(image)  t = {node}  y = Transpose<perm=[0,2,3,1]>(t)"
    else:
        nodes = f"x = Identity(image)  y = {node}"
    shape = "1,H,W,8" if channels_last else "1,8,H,W"
    return parse(f"g (float[{shape}] image) => (float[A,B,C,D] y) {{ {nodes} }}", scales=np.float32([1, 1, 2, 2]))


@pytest.mark.device
@pytest.mark.parametrize(
    ("node", "channels_last", "most_reads"),
    [(POOL, False, 4.5), (POOL, True, 2.25), (RESIZE, False, 11), (RESIZE, True, 12.5)],
)
def test_neighbours_are_read_together(node, channels_last, most_reads):
    """`most_reads` is the sectors that are loaded for each one of the input. One load a tap takes over 14 and 25."""
    model = model_of(node, channels_last)
    feed = feeds_for(model, H=6, W=32)
    feed["image"][0, :2, :2, :2] = -np.inf if node == POOL else 1
    before = sim.counters()
    (found,) = device_session(as_one_node(model)).run(None, feed)
    sectors = (sim.counters() - before).global_load_sectors
    assert_close([np.maximum(found, np.finfo(np.float32).min)], cpu_session(model).run(None, feed))
    assert os.environ["HEXOPT_DEVICE"] != "sim" or 0 < sectors * 32 <= most_reads * feed["image"].nbytes


@pytest.mark.parametrize(("node", "width", "unrolled"), [(POOL, 32, True), (POOL, 30, False), ("Tanh(x)", 32, False)])
def test_only_whole_vectors_of_neighbours_are_written_out(node, width, unrolled):
    (kernel,) = kernels_for(as_one_node(model_of(node)), (1, 8, 6, width))
    assert ("for (Index lane" not in kernel.source) == unrolled
