"""The counters against counts made by hand."""

import numpy as np
import pytest

from hexopt import sim
from tests.sim.driver import ptx_kernel


def count(action):
    before = sim.counters()
    action()
    return sim.counters() - before


# %s and %g point at the lane's offset into shared and into global memory. A negative offset turns %p off.
SET_UP = """
    .reg .b32 %r<4>, %t, %s; .reg .b64 %g, %o; .reg .pred %p;
    .shared .align 128 .b8 tile[8192];
    mov.u32 %t, %tid.x; mad.lo.u32 %s, %t, 16, tile;
fill:
    st.shared.v4.b32 [%s], {0, 0, 0, 0}; add.u32 %s, %s, 512; setp.lt.u32 %p, %s, tile+8192; @%p bra fill;
    bar.sync 0;
    ld.param.u64 %g, [offsets]; mad.wide.u32 %g, %t, 4, %g; ld.global.s32 %o, [%g]; setp.ge.s64 %p, %o, 0;
    cvt.u32.u64 %s, %o; add.u32 %s, %s, tile;
    ld.param.u64 %g, [data]; add.u64 %g, %g, %o;
"""
LOADS = {1: "u8 %r0", 4: "b32 %r0", 8: "v2.b32 {%r0, %r1}", 16: "v4.b32 {%r0, %r1, %r2, %r3}"}


def count_access(gpu, instruction, offset):
    """What one instruction of one warp adds, given each lane's offset in bytes."""
    offsets = gpu.upload(np.array([offset(lane) for lane in range(32)], np.int32))
    data = gpu.upload(np.zeros(8192, np.uint8))

    def total(body):
        kernel = gpu.load(ptx_kernel(body, ".param .u64 offsets, .param .u64 data"))
        return count(lambda: gpu.launch(kernel, offsets, data))

    return total(f"{SET_UP} @%p {instruction};") - total(SET_UP)


@pytest.mark.parametrize(
    ("size", "offset", "sectors"),
    [
        (4, lambda lane: 4 * lane, 4),
        (4, lambda lane: 4 * lane + 4, 5),
        (4, lambda lane: 4 * (31 - lane), 4),
        (4, lambda lane: 0, 1),
        (4, lambda lane: 128 * lane, 32),
        (4, lambda lane: 64 * (lane % 3), 3),
        (4, lambda lane: 4 * lane if lane < 9 else -1, 2),
        (1, lambda lane: lane, 1),
        (16, lambda lane: 16 * lane, 16),
    ],
)
def test_global_sectors(gpu, size, offset, sectors):
    counted = count_access(gpu, f"ld.global.{LOADS[size]}, [%g]", offset)
    assert counted == sim.Counters(0, 1, sectors, 0, 0, 0)


def test_stores_are_counted_apart(gpu):
    counted = count_access(gpu, "st.global.b32 [%g], 1", lambda lane: 8 * lane)
    assert (counted.global_load_sectors, counted.global_store_sectors, counted.global_sectors) == (0, 8, 8)


@pytest.mark.parametrize(
    ("size", "offset", "wavefronts", "conflicts"),
    [
        (4, lambda lane: 4 * lane, 1, 0),
        (4, lambda lane: 0, 1, 0),
        (1, lambda lane: lane, 1, 0),
        (4, lambda lane: 8 * lane, 2, 1),
        (4, lambda lane: 128 * lane, 32, 31),
        (4, lambda lane: 132 * lane, 1, 0),
        (4, lambda lane: 128 * (lane % 3), 3, 2),
        (8, lambda lane: 8 * lane, 2, 0),
        (8, lambda lane: 16 * lane, 4, 2),
        (8, lambda lane: 8 * (lane // 2), 1, 0),
        (8, lambda lane: 8 * (lane % 16), 2, 0),
        (16, lambda lane: 16 * lane, 4, 0),
        (16, lambda lane: 16 * lane if lane < 8 else -1, 1, 0),
        (16, lambda lane: 0, 2, 0),
        (16, lambda lane: 128 * lane, 32, 28),
        (16, lambda lane: 144 * lane, 4, 0),
    ],
)
def test_shared_wavefronts(gpu, size, offset, wavefronts, conflicts):
    counted = count_access(gpu, f"ld.shared.{LOADS[size]}, [%s]", offset)
    assert counted == sim.Counters(0, 1, 0, 0, wavefronts, conflicts)


@pytest.mark.parametrize(
    ("offset", "conflicts"),
    [(lambda row: 128 * row, 28), (lambda row: 64 * row, 12), (lambda row: 128 * row + 16 * (row % 8), 0)],
    ids=["128-byte rows", "64-byte rows", "swizzled"],
)
def test_ldmatrix_and_cp_async_take_a_phase_for_eight_lanes(gpu, offset, conflicts):
    loaded = count_access(gpu, "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r0, %r1, %r2, %r3}, [%s]", offset)
    assert loaded == sim.Counters(0, 1, 0, 0, 4 + conflicts, conflicts)
    copied = count_access(gpu, "cp.async.cg.shared.global [%s], [%g], 16", offset)
    assert copied == sim.Counters(0, 1, 32, 0, 4 + conflicts, conflicts)


def test_a_copy_of_zeros_reads_nothing(gpu):
    counted = count_access(gpu, "cp.async.cg.shared.global [%s], [%g], 16, 0", lambda lane: 16 * lane)
    assert counted == sim.Counters(0, 1, 0, 0, 4, 0)


def test_both_sides_of_a_branch_are_counted_and_what_follows_once(gpu):
    kernel = gpu.load(
        ptx_kernel(""".reg .b32 %t; .reg .pred %p;
            mov.u32 %t, %tid.x; setp.lt.u32 %p, %t, 8; @%p bra few;
            mad.lo.u32 %t, %t, 3, 1; bra join;
        few:
            add.u32 %t, %t, 2;
        join:
            add.u32 %t, %t, 3; ret;""")
    )
    counted = count(lambda: gpu.launch(kernel, grid=5, block=64))
    diverging_warp, uniform_warp = 3 + 2 + 1 + 2, 3 + 2 + 2
    assert (counted.launches, counted.instructions) == (1, 5 * (diverging_warp + uniform_warp))
