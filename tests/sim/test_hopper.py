"""What of sm_90 Triton's kernels leave untried: the other forms of its instructions, and their misuse."""

import numpy as np
import pytest

from tests.sim.driver import DriverError

PREAMBLE = r"""
struct alignas(64) Map { char opaque[128]; };
#define PTX(...) asm volatile(__VA_ARGS__)
__device__ unsigned at(const void* p) { return __cvta_generic_to_shared(p); }
__device__ void init(void* b, int n) { PTX("mbarrier.init.shared.b64 [%0], %1;" :: "r"(at(b)), "r"(n) : "memory"); }
__device__ void arrive(void* b) { PTX("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(at(b)) : "memory"); }
__device__ void expect(void* b, int n) {
  PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"(at(b)), "r"(n) : "memory");
}
__device__ void wait(void* b, int parity) {
  PTX("{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra L; }"
      :: "r"(at(b)), "r"(parity) : "memory");
}
__device__ void load(void* to, const Map& map, int x, int y, int z, void* b) {
  PTX("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];"
      :: "r"(at(to)), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(at(b)) : "memory");
}
"""


def run(gpu, parameters, body, *arguments, **shape):
    gpu.run(parameters, body, *arguments, preamble=PREAMBLE, architecture="90a", **shape)


def loaded_box(gpu, tensor_map, corner, words, offset=0):
    """The words that a copy leaves in shared memory."""
    body = """
        __shared__ alignas(1024) float box[1024];
        __shared__ long long full;
        if (t == 0) init(&full, 1), expect(&full, 4 * n), load(box + offset, map, x, y, z, &full);
        __syncthreads();
        wait(&full, 0);
        for (int j = t; j < n; j += 32) out[j] = box[offset + j];"""
    out = gpu.empty(words)
    parameters = "const __grid_constant__ Map map, float* out, int n, int offset, int z, int y, int x"
    run(gpu, parameters, body, tensor_map, out, words, offset, *corner)
    return out.get()


TENSOR = np.arange(1, 3 * 10 * 40 + 1, dtype=np.float32).reshape(3, 10, 40)


@pytest.mark.sm_90
@pytest.mark.parametrize("corner", [(0, 0, 0), (2, 5, 28), (-1, -3, -8)])
@pytest.mark.parametrize(("swizzle", "width"), [(0, 12), (1, 8), (2, 16), (3, 32)])
def test_a_box_is_filled_and_swizzled(gpu, swizzle, width, corner):
    found = loaded_box(gpu, gpu.tensor_map(gpu.upload(TENSOR), (2, 8, width), swizzle), corner, 16 * width)
    z, y, x = np.add(corner, 32)
    chunks = np.pad(TENSOR, 32)[z : z + 2, y : y + 8, x : x + width].reshape(-1, 4)
    number = np.arange(len(chunks))
    np.testing.assert_array_equal(found.reshape(-1, 4)[number ^ (number // 8 % 2**swizzle)], chunks)


@pytest.mark.sm_90
def test_a_box_takes_steps_and_fills_with_nan_within_a_chunk(gpu):
    tensor_map = gpu.tensor_map(gpu.upload(TENSOR), (1, 6, 8), steps=(1, 3, 1), extents=(38, 10, 3), fill=1)
    expected = np.pad(TENSOR[1, 2:8:3, 32:38], ((0, 0), (0, 2)), constant_values=np.nan)
    np.testing.assert_array_equal(loaded_box(gpu, tensor_map, (1, 2, 32), 16).reshape(2, 8), expected)


@pytest.mark.parametrize(
    ("corner", "offset", "changes", "report"),
    [
        ((0, 0, 1), 0, {}, "misaligned access to global"),
        ((0, 0, 0), 4, {}, "misaligned access to shared"),
        ((0, 0, 0), 992, {}, "out-of-bounds access to shared"),
        ((3, 0, 0), 0, {"extents": (40, 10, 4)}, "out-of-bounds access to global"),
        ((0, 0, 0), 0, {"rank": 2}, "its rank is not the instruction's"),
    ],
)
def test_a_bad_copy_is_caught(gpu, corner, offset, changes, report):
    with pytest.raises(DriverError, match=report):
        loaded_box(gpu, gpu.tensor_map(gpu.upload(TENSOR), (1, 8, 8), **changes), corner, 64, offset)


def test_a_map_must_come_from_the_driver(gpu):
    with pytest.raises(DriverError, match="cuTensorMapEncodeTiled did not make it"):
        loaded_box(gpu, np.zeros(128, np.uint8), (0, 0, 0), 64)


@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        ({"rank": 0}, "tensorRank"),
        ({"rank": 6}, "tensorRank"),
        ({"type": 13}, "tensorDataType"),
        ({"address": 8}, "globalAddress"),
        ({"extents": (40, 0, 3)}, "globalDim"),
        ({"extents": (2**32 + 1, 10, 3)}, "globalDim"),
        ({"strides": (168, 1600)}, "globalStrides"),
        ({"strides": (160, 2**40)}, "globalStrides"),
        ({"box": (8, 257, 1)}, "boxDim"),
        ({"box": (6, 8, 1)}, "multiple of 16"),
        ({"box": (256, 256, 1)}, "fit in shared memory"),
        ({"box": (16, 8, 1), "swizzle": 1}, "at most the swizzle's"),
        ({"steps": (1, 9, 1)}, "elementStrides"),
        ({"swizzle": 4}, "swizzle"),
        ({"promotion": 4}, "l2Promotion"),
        ({"type": 3, "fill": 1}, "oobFill"),
    ],
)
def test_the_driver_refuses_a_bad_map(gpu, changes, rule):
    box = changes.pop("box", (8, 8, 1))[::-1]
    with pytest.raises(DriverError, match=f"CUDA_ERROR_INVALID_VALUE.*{rule}"):
        gpu.tensor_map(gpu.upload(TENSOR), box, **changes)


# Warp 0 hands warp 1 four rounds of numbers through one buffer. `bug` drops one of the four steps.
HANDOVERS = {
    "mbarrier": ("wait(&empty, round % 2 ^ 1)", "arrive(&full)", "wait(&full, round % 2)", "arrive(&empty)"),
    "named": (
        'if (round) PTX("bar.sync 1, 64;" ::: "memory")',
        'PTX("bar.arrive 2, 64;" ::: "memory")',
        'PTX("bar.sync 2, 64;" ::: "memory")',
        'PTX("bar.arrive 1, 64;" ::: "memory")',
    ),
}


def hand_over(gpu, kind, bug):
    steps = [f"if (bug != {number}) {{ {step}; }}" for number, step in enumerate(HANDOVERS[kind])]
    body = f"""
        __shared__ long long full, empty;
        __shared__ int buffer[32];
        if (t == 0) init(&full, 32), init(&empty, 32);
        __syncthreads();
        for (int round = 0; round < 4; ++round) {{
            if (t < 32) {{ {steps[0]} buffer[t] = 32 * round + t; {steps[1]} }}
            else {{ {steps[2]} out[32 * round + t % 32] = buffer[63 - t]; {steps[3]} }}
        }}"""
    run(gpu, "int* out, int bug", body, out := gpu.empty((4, 32), np.int32), bug, block=64)
    return out.get()


@pytest.mark.parametrize("kind", HANDOVERS)
def test_every_step_of_a_handover_is_needed(gpu, kind):
    np.testing.assert_array_equal(hand_over(gpu, kind, -1), np.arange(128).reshape(4, 32)[:, ::-1])
    for bug in range(4):
        with pytest.raises(DriverError, match=r"race in shared|unwritten shared|deadlock"):
            hand_over(gpu, kind, bug)


@pytest.mark.parametrize(
    ("bug", "report"),
    [
        ("if (t == 32) arrive(&b);", "race in shared memory"),
        ("__syncthreads(); if (t == 0) *(volatile int*)&b = 1, arrive(&b);", "something else has been stored over it"),
        ('if (t == 0) { PTX("mbarrier.inval.shared.b64 [%0];" :: "r"(at(&b))); arrive(&b); }', "has been invalidated"),
        ("if (t == 0) expect(&b, 16), arrive(&b);", "more arrive than its phase expects"),
        ('PTX("setmaxnreg.inc.sync.aligned.u32 256;");', "setmaxnreg would wait for 98304 registers"),
        ('if (t < 64) PTX("setmaxnreg.dec.sync.aligned.u32 24;");', "warps 0 and 2 are of one warpgroup"),
    ],
)
def test_misuse_is_caught(gpu, bug, report):
    with pytest.raises(DriverError, match=report):
        run(gpu, "", f"__shared__ long long b; if (t == 0) init(&b, 1); {bug}", block=384)


def test_a_state_is_polled_and_one_lane_is_elected(gpu):
    body = r"""
        __shared__ long long b;
        if (t == 0) init(&b, 64);
        __syncthreads();
        PTX("griddepcontrol.launch_dependents; griddepcontrol.wait;");
        PTX("{ .reg .pred p; .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0];"
            "L: mbarrier.test_wait.shared.b64 p, [%0], state; @!p bra L; }" :: "r"(at(&b)));
        int leader = -1, is_leader = 0;
        if (t % 32 >= 4)
            PTX("{ .reg .pred p; elect.sync %0|p, 0xfffffff0; selp.b32 %1, 1, 0, p; }" : "=r"(leader), "=r"(is_leader));
        out[t] = is_leader ? leader : 0;"""
    run(gpu, "int* out", body, out := gpu.empty((2, 32), np.int32), block=64)
    np.testing.assert_array_equal(out.get(), [4 * (np.arange(32) == 4)] * 2)


@pytest.mark.sm_90
def test_unswizzled_operands_follow_static_shared_memory(gpu):
    """In core matrices of 8 lines by 16 bytes: the leading offset steps along the depth, and the stride across it."""
    body = r"""
        __shared__ int4 right[16];
        extern __shared__ int4 left[];
        left[t / 2 / 8 * 16 + t % 2 * 8 + t / 2 % 8] = a[t];
        if (t < 16) right[t % 2 * 8 + t / 2] = b[t];
        PTX("fence.proxy.async;" ::: "memory");
        __syncthreads();
        auto described = [](void* tile) { return (at(tile) & 0x3ffff) >> 4 | 8ull << 16 | 16ull << 32; };
        float4 d = {1e9f, 1e9f, 1e9f, 1e9f};
        PTX("wgmma.fence.sync.aligned;"
            "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 0, 1, 1, 0, 0;"
            "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
            : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w) : "l"(described(left)), "l"(described(right)) : "memory");
        c[t / 32 * 64 + t % 32] = {d.x, d.y};
        c[t / 32 * 64 + t % 32 + 32] = {d.z, d.w};"""
    a, b = (np.random.default_rng(0).integers(-9, 9, (rows, 16)).astype(np.float16) for rows in (64, 8))
    c = gpu.empty((64, 8))
    run(gpu, "int4* a, int4* b, float2* c", body, gpu.upload(a), gpu.upload(b), c, block=128, shared=2048)
    np.testing.assert_array_equal(c.get(), a @ b.T)
