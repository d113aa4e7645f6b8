"""What a recording holds, against counts made by hand."""

import numpy as np
import pytest

from hexopt import sim
from tests.sim.driver import ptx_kernel

# %a and %b point `step` bytes further into their buffers for each thread of the grid.
SET_UP = """
    .reg .b32 %r<4>, %t, %s; .reg .b64 %a, %b;
    .shared .align 16 .b8 tile[512];
    mov.u32 %t, %tid.x; mad.lo.u32 %s, %t, 16, tile;
    mov.u32 %r0, %ctaid.x; mad.lo.u32 %t, %r0, 32, %t; ld.param.u32 %r0, [step];
    ld.param.u64 %a, [a]; mad.wide.u32 %a, %t, %r0, %a;
    ld.param.u64 %b, [b]; mad.wide.u32 %b, %t, %r0, %b;
"""


def record(gpu, body, step, blocks=1):
    """Both buffers lie in one allocation, as a pool's do."""
    kernel = gpu.load(ptx_kernel(SET_UP + body, ".param .u64 a, .param .u32 step, .param .u64 b"))
    first = gpu.upload(np.zeros(16384, np.uint8))
    with sim.recording() as launches:
        gpu.launch(kernel, first, np.uint32(step), np.uint64(first.address + 8192), grid=blocks)
    (launch,) = launches
    return launch


@pytest.mark.parametrize(
    ("body", "step", "traffic", "utilization"),
    [
        ("ld.global.b32 %r0, [%a];", 4, sim.Traffic(4, 128, 128, 4, 128), 1),
        ("ld.global.b32 %r0, [%a];", 64, sim.Traffic(32, 128, 128, 32, 128), 1 / 8),
        ("ld.global.b32 %r0, [%a];", 0, sim.Traffic(1, 4, 4, 1, 4), 1 / 8),
        ("ld.global.u8 %r0, [%a+31];", 1, sim.Traffic(2, 32, 32, 2, 32), 1 / 2),
        ("ld.global.b32 %r0, [%a]; ld.global.b32 %r0, [%a+4];", 8, sim.Traffic(16, 256, 256, 8, 256), 1 / 2),
        ("ld.global.b32 %r0, [%a]; ld.global.b32 %r0, [%a];", 4, sim.Traffic(8, 256, 256, 4, 128), 1),
        ("ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%a];", 16, sim.Traffic(16, 512, 0, 16, 512), 1),
        ("cp.async.cg.shared.global [%s], [%a], 16;", 32, sim.Traffic(32, 512, 0, 32, 512), 1 / 2),
        ("cp.async.cg.shared.global [%s], [%a], 16, 4;", 16, sim.Traffic(16, 128, 0, 16, 128), 1 / 4),
        ("cp.async.ca.shared.global [%s], [%a], 8;", 8, sim.Traffic(8, 256, 256, 8, 256), 1),
    ],
)
def test_loads(gpu, body, step, traffic, utilization):
    launch = record(gpu, body, step)
    assert (launch.loads, launch.stores) == ({0: traffic}, {})
    assert (launch.traffic.utilization, launch.counters.global_load_sectors) == (utilization, traffic.sectors)


def test_lanes_that_fall_and_repeat_share_sectors(gpu):
    body = "rem.u32 %t, %t, 3; mad.wide.s32 %a, %t, -36, %a; ld.global.b32 %r0, [%a+72];"
    assert record(gpu, body, 0).loads == {0: sim.Traffic(3, 12, 12, 3, 12)}


def test_buffers_and_directions_are_told_apart(gpu):
    launch = record(gpu, "ld.global.b32 %r0, [%a]; st.global.b32 [%b], %r0;", 4, blocks=3)
    moved = sim.Traffic(12, 384, 384, 12, 384)
    assert (launch.loads, launch.stores, launch.traffic.dram_bytes) == ({0: moved}, {2: moved}, 768)


def test_a_sector_is_distinct_once_in_each_launch(gpu):
    for _ in range(2):
        launch = record(gpu, "ld.global.b32 %r0, [%b];", 0, blocks=5)
        assert (launch.loads, launch.counters.launches) == ({2: sim.Traffic(5, 20, 20, 1, 4)}, 1)


def test_recordings_do_not_nest_and_end_with_an_exception():
    with pytest.raises(sim.SimulatorError, match="already"), sim.recording(), sim.recording():
        pass
    with sim.recording() as launches:
        pass
    assert launches == []
