"""Each planted bug is caught and named, and its twin, which differs only in the bug, passes."""

import re
from dataclasses import dataclass, field

import numpy as np
import pytest

from tests.sim.driver import DriverError

COPIES = r"""
__device__ void copy_async(void* to, const void* from) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;"
                 :: "r"(unsigned(__cvta_generic_to_shared(to))), "l"(from) : "memory");
}
__device__ void commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int N> __device__ void wait() { asm volatile("cp.async.wait_group %0;" :: "n"(N) : "memory"); }
"""


@dataclass
class Planted:
    """A kernel over `x`, which holds 0 to 63, and `y`, 64 unwritten floats. `BUG` is 1 or 0."""

    body: str
    report: str
    instruction: str
    shape: dict = field(default_factory=lambda: {"block": 64})


TWO_BLOCKS = {"grid": 2, "block": 32}
PLANTED = {
    "global read past the end": Planted(
        "y[t] = x[t + BUG];", r"out-of-bounds access to global memory: 4 bytes at offset 256 .*256 bytes", "ld.global"
    ),
    "global write before the start": Planted("y[t - BUG] = 1;", "out-of-bounds .* global .* offset -4 ", "st.global"),
    "null pointer": Planted("y[t] = *(BUG ? (float*)(size_t)x[0] : x);", "0x0, which is not device memory", "ld"),
    "shared read into the next array": Planted(
        """__shared__ float a[64], b[64];
           a[t] = b[t] = x[t]; __syncthreads(); y[t] = a[t + BUG] + b[63 - t];""",
        r"out-of-bounds access to shared memory: 4 bytes at offset 256 of \w+a ",
        "ld.shared",
    ),
    "shared read before the start": Planted(
        "__shared__ float a[64]; a[t] = x[t]; __syncthreads(); y[t] = a[63 - BUG - t];",
        r"out-of-bounds access to shared memory: 4 bytes at offset -4 of \w+a ",
        "ld.shared",
    ),
    "too little dynamic shared memory": Planted(
        "extern __shared__ float a[]; a[t + BUG] = 1;",
        r"offset 256 of dynamic shared memory \(256 bytes\)",
        "st.shared",
        {"block": 64, "shared": 256},
    ),
    "local read past the end": Planted(
        "float a[64]; for (int j = 0; j < 64; ++j) a[j] = x[j]; y[t] = a[int(x[t]) + BUG];",
        "out-of-bounds access to local memory",
        "ld.local",
    ),
    "misaligned global vector": Planted(
        "if (t < 8) ((float4*)y)[t] = ((float4*)(x + 4 - 2 * BUG))[t];",
        "MISALIGNED_ADDRESS: misaligned access to global memory: 16 bytes at offset 8 ",
        "ld.global.v4",
    ),
    "misaligned shared vector": Planted(
        "extern __shared__ float4 a[]; *(float2*)((float*)a + 2 * t + BUG) = make_float2(t, 1);",
        "misaligned access to shared memory: 8 bytes",
        "st.shared.v2",
        {"block": 64, "shared": 1024},
    ),
    "unwritten global": Planted(
        "if (t < 64 - BUG) y[t] = 1; __syncthreads(); x[t] = y[63 - t];",
        "read of unwritten global memory: 4 bytes at offset 252 ",
        "ld.global",
    ),
    "one unwritten byte of a word": Planted(
        "if (t < 64 - BUG) ((char*)y)[t] = 1; __syncthreads(); x[t] = y[t / 4];", "unwritten global", "ld.global"
    ),
    "unwritten shared": Planted(
        "__shared__ float a[64]; if (t >= BUG) a[t] = x[t]; __syncthreads(); y[t] = a[63 - t];",
        "read of unwritten shared memory",
        "ld.shared",
    ),
    "shared left over from another block": Planted(
        "__shared__ float a[32]; if (!BUG || blockIdx.x == 0) a[t] = x[t]; __syncthreads(); y[i] = a[31 - t];",
        r"unwritten shared(.|\n)*block \(1, 0, 0\)",
        "ld.shared",
        TWO_BLOCKS,
    ),
    "no barrier between write and read": Planted(
        "__shared__ float a[64]; a[t] = x[t]; if (BUG) __syncwarp(); else __syncthreads(); y[t] = a[t % 32];",
        r"race in shared memory: this read .* meets the write at `st.shared.*__syncthreads",
        "ld.shared",
    ),
    "no barrier between read and write": Planted(
        """__shared__ float a[64]; a[t] = x[t]; __syncthreads(); y[t] = a[t ^ 32];
           if (!BUG) __syncthreads();
           if (t >= 32) a[t] = 0; __syncthreads(); x[t] = a[t];""",
        r"race in shared memory: this write .* meets the read at `ld.shared",
        "st.shared",
    ),
    "write by the last of many readers": Planted(
        """__shared__ float a; if (t == 0) a = x[5]; __syncthreads(); y[t] = a;
           if (BUG) __syncwarp(); else __syncthreads();
           if (t == 63) a = 0; __syncthreads(); x[t] = a;""",
        "race in shared memory.*__syncthreads",
        "st.shared",
    ),
    "no __syncwarp": Planted(
        "__shared__ float a[64]; a[t] = x[t]; if (!BUG) __syncwarp(); y[t] = a[t ^ 1];",
        "race in shared memory.*__syncwarp",
        "ld.shared",
    ),
    "__syncwarp of too few lanes": Planted(
        "__shared__ float a[64]; a[t] = x[t]; __syncwarp(0xffff << (t & 16)); y[t] = a[t ^ (BUG ? 16 : 8)];",
        "race in shared memory.*__syncwarp",
        "ld.shared",
    ),
    "named barrier of the wrong warps": Planted(
        """__shared__ float a[128]; a[t] = t; asm volatile("bar.sync %0, 64;" :: "r"(1 + t / 64) : "memory");
           if (t >= 64) y[t - 64] = a[t ^ (BUG ? 64 : 32)];""",
        "race in shared memory",
        "ld.shared",
        {"block": 128},
    ),
    "lax wait_group": Planted(
        """__shared__ float a[2][64];
           copy_async(&a[0][t], x + t); commit(); copy_async(&a[1][t], x + t); commit();
           wait<1 + BUG>(); __syncthreads(); y[t] = a[0][63 - t];""",
        r"meets the copy at `cp.async.*no cp.async.wait_group has covered",
        "ld.shared",
    ),
    "uncommitted copy": Planted(
        "__shared__ float a[64]; copy_async(a + t, x + t); if (!BUG) commit(); wait<0>(); y[t] = a[t];",
        "no cp.async.wait_group has covered",
        "ld.shared",
    ),
    "barrier before the wait": Planted(
        """__shared__ float a[64]; copy_async(a + t, x + t); commit();
           if (BUG) { __syncthreads(); wait<0>(); } else { wait<0>(); __syncthreads(); }
           y[t] = a[t % 32];""",
        "race in shared memory.*__syncthreads",
        "ld.shared",
    ),
    "copy into a stage still being read": Planted(
        """__shared__ float a[64]; a[t] = 1; __syncthreads(); y[t] = a[t % 32];
           if (!BUG) __syncthreads();
           if (t >= 32) copy_async(a + t - 32, x + t);""",
        "race in shared memory: this write .* meets the read",
        "cp.async",
    ),
    "two blocks write one place": Planted(
        "y[BUG ? t : i] = i; __syncthreads();",
        r"race in global memory: this write .* the write .* by block \(0, 0, 0\).*two blocks",
        "st.global",
        TWO_BLOCKS,
    ),
    "two lanes write one place": Planted("y[t >> BUG] = t;", "race in global memory", "st.global"),
    "two threads write one byte": Planted("((char*)y)[t >> BUG] = t;", "race in global memory", "st.global"),
    "a block reads what another wrote": Planted(
        "y[i] = 1; __syncthreads(); x[i] = y[BUG ? t : i ^ 1];", "race in global .* this read", "ld.global", TWO_BLOCKS
    ),
    "a block writes what another read": Planted(
        "float v = x[BUG ? 32 + t : i ^ 1]; __syncthreads(); x[i] = v + 1;",
        "race in global .* meets the read",
        "st.global",
        TWO_BLOCKS,
    ),
    "a byte written under another block's vector": Planted(
        "if (i == 0) *(float4*)y = *(float4*)x; if (i == 32) ((char*)x)[16 - BUG] = 7;",
        "race in global .* meets the read",
        "st.global",
        TWO_BLOCKS,
    ),
    "no barrier through global memory": Planted(
        "y[t] = t; if (!BUG) __syncthreads(); x[t] = y[t % 32];", "race in global .*__syncthreads", "ld.global"
    ),
    "a plain store among atomics": Planted(
        "atomicAdd(x, 1); if (i == 63) x[1 - BUG] = 0;", "race in global memory", "st.global", TWO_BLOCKS
    ),
    "last block without a fence": Planted(
        """__shared__ bool last; y[i] = 1; if (!BUG) __threadfence(); __syncthreads();
           if (t == 0) last = atomicAdd((int*)x, 1) == 1;
           __syncthreads(); if (last) x[1 + t] = y[t];""",
        "race in global memory",
        "ld.global",
        TWO_BLOCKS,
    ),
    "warps at different barriers": Planted(
        'asm volatile("bar.sync %0;" :: "r"(BUG ? t / 32 : 1));', "barrier deadlock.*warp 0.*", "bar.sync"
    ),
    "__syncthreads in divergent branches": Planted(
        """if (BUG ? t < 32 : x[0] == 0) { y[t] = 1; __syncthreads(); x[t + 1] = 2; }
           else { atomicAdd(x, 3); __syncthreads(); y[t] = 4; }""",
        "barrier deadlock.*warp 0.*warp 1",
        "bar.sync",
        {"block": 63},
    ),
    "a barrier that counts too many": Planted(
        'asm volatile("bar.sync 1, %0;" :: "n"(64 + 32 * BUG));', "barrier deadlock", "bar.sync"
    ),
    "shuffle that half the warp skips": Planted(
        "if (t % 32 < 16) y[t] = __shfl_xor_sync(BUG ? ~0u : 0xffff, x[t], 1); __syncthreads();",
        "member mask not met: .*lanes 0x0000ffff of warp 0",
        "shfl.sync",
    ),
    "shuffle from a lane that returned": Planted(
        "if (t >= 48) return; y[t] = __shfl_xor_sync(~0u, x[t], BUG ? 16 : 8);",
        "member mask not met: .*lane 16, which is read but has exited",
        "shfl.sync",
    ),
    "a lane outside its own mask": Planted(
        "y[t] = __any_sync(~0u << BUG, x[t] > 3);", "member mask not met: 0xfffffffe leaves out", "vote.sync"
    ),
    "ldmatrix by part of a warp": Planted(
        """__shared__ __align__(16) float a[64]; a[t] = 1; __syncthreads(); if (t >= 64 - BUG) return;
           asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
                        : "=r"(((int*)y)[t]) : "r"(unsigned(__cvta_generic_to_shared(a + t % 8 * 4))));""",
        "needs all 32 lanes, but only 0x7fffffff",
        "ldmatrix",
    ),
    "trap": Planted("if (x[t] == 64 - BUG) __trap();", r"trapped(.|\n)*thread \(63, 0, 0\)", "trap"),
}


def run(gpu, planted, bug):
    x, y = gpu.upload(np.arange(64, dtype=np.float32)), gpu.empty(64)
    gpu.run("float* x, float* y", planted.body, x, y, preamble=f"#define BUG {bug}\n{COPIES}", **planted.shape)


@pytest.mark.parametrize("planted", PLANTED.values(), ids=PLANTED)
def test_planted_bug_is_caught_and_its_twin_passes(gpu, planted):
    with pytest.raises(DriverError, match=planted.report) as caught:
        run(gpu, planted, bug=1)
    assert re.search(rf"in kernel k\n  at `(@\S+ )?{planted.instruction}.*` \(PTX line \d+\)", str(caught.value))
    run(gpu, planted, bug=0)


def test_use_after_free(gpu):
    stale = gpu.upload(np.ones(32, np.float32))
    gpu.free(stale)
    with pytest.raises(DriverError, match=r"ILLEGAL_ADDRESS.*in an allocation that was freed"):
        gpu.run("float* x, float* y", "y[t] = x[t];", stale, gpu.empty(32))


def test_endless_loop_is_stopped(gpu):
    with pytest.raises(DriverError, match=r"LAUNCH_TIMEOUT: endless loop"):
        gpu.run("", 'for (;;) {\n#pragma unroll\nfor (int j = 0; j < 100; ++j) asm volatile("nanosleep.u32 0;"); }')


def test_threads_may_store_the_same_value(gpu):
    flag = gpu.empty(1, np.int32)
    gpu.run("int* flag", "*flag = 7;", flag, grid=3, block=64)
    assert flag.get() == [7]


def test_launches_are_ordered(gpu):
    x = gpu.upload(np.arange(64, dtype=np.int32))
    for flip in (0, 32):
        gpu.run("int* x, int flip", "x[i ^ flip] += 1;", x, flip, **TWO_BLOCKS)
    np.testing.assert_array_equal(x.get(), np.arange(64) + 2)


def test_write_race_is_caught_across_more_reads_than_are_remembered(gpu):
    size = 8 << 20
    x, y = gpu.upload(np.ones(size, np.uint8)), gpu.empty(1, np.int32)
    body = "if (x[i] && i == 0) *y = 1; if (i == last) *y = 2;"
    with pytest.raises(DriverError, match="race in global memory"):
        gpu.run("unsigned char* x, int* y, int last", body, x, y, size - 1, grid=size // 1024, block=1024)
