"""Whole kernels: control flow, calls, the state spaces, and threads that work together."""

import ml_dtypes
import numpy as np
import pytest

from tests.sim.driver import ptx_kernel
from tests.sim.instructions import execute

pytestmark = pytest.mark.device

LANES = np.arange(32)


def per_thread(gpu, body, count=32, dtype=np.int32, **options):
    """Runs a kernel that leaves its results in `y`, which starts as zeros."""
    y = gpu.upload(np.zeros(count, dtype))
    c_type = {np.int32: "int", np.float32: "float", np.float64: "double"}[dtype]
    gpu.run(f"{c_type}* y", body, y, **options)
    return y.get()


def test_indices_in_three_dimensions(gpu):
    body = """int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
              int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + t, lane;
              asm("mov.u32 %0, %%laneid;" : "=r"(lane));
              y[block * 105 + thread] = 100 * block + lane;"""
    actual = per_thread(gpu, body, 24 * 105, grid=(2, 3, 4), block=(5, 7, 3))
    np.testing.assert_array_equal(actual.reshape(24, 105), 100 * np.arange(24)[:, None] + np.arange(105) % 32)


def test_arguments_are_read_at_their_own_sizes(gpu):
    record = np.array((3, 0.25), np.dtype([("a", np.int16), ("b", np.float64)], align=True))
    y = gpu.empty(32, np.float64)
    gpu.run(
        "signed char c, Record r, bool b, long long l, float f, double* y",
        "y[t] = c + r.a + r.b + b + l + f;",
        *(np.int8(-5), record, np.True_, np.int64(2**40), np.float32(0.5), y),
        preamble="struct Record { short a; double b; };",
    )
    assert (y.get() == 2**40 - 0.25).all()


def test_lanes_loop_for_different_lengths(gpu):
    def collatz(n):
        return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)

    body = "for (int n = i + 1; n != 1; n = n % 2 ? 3 * n + 1 : n / 2) ++y[i];"
    assert per_thread(gpu, body, 90, grid=2, block=45).tolist() == [collatz(n + 1) for n in range(90)]


def test_indexed_branch_and_nested_scopes(gpu):
    code = """targets: .branchtargets zero, one, two; brx.idx a, targets;
        zero: mov.b32 d, 10; bra done;
        one: { .reg .b32 d; mov.b32 d, 5; bra done; mov.b32 d, 0; done: mov.b32 x, d; } add.u32 d, x, 6; bra done;
        two: mov.b32 d, 12;
        done: """
    np.testing.assert_array_equal(execute(gpu, code, np.uint32, np.uint32(LANES % 3)), 10 + LANES % 3)


def test_calls_pass_structures_and_generic_pointers(gpu):
    preamble = """struct Pair { char a; double b; };
        __constant__ int table[3] = {7, 8, 9};
        __device__ int counter = 100;
        __device__ int* pointer = &counter;
        __device__ __noinline__ int fetch(const int* from) { return *from; }
        __device__ __noinline__ Pair add(Pair p, const int* from) {
            if (p.a % 8 == 7) return p;
            return {p.a, p.b + fetch(from)};
        }"""
    body = """__shared__ int shared[32];
              int local[2] = {1, 2};
              shared[t] = 50;
              const int* choices[] = {shared + t, local + 1, table + 2, pointer};
              Pair p{char(t), 1000};
              if (t < 24) p = add(p, choices[t % 4]);
              y[t] = p.a + p.b;"""
    expected = LANES + 1000 + np.where((LANES < 24) & (LANES % 8 != 7), np.resize([50, 2, 9, 100], 32), 0)
    np.testing.assert_array_equal(per_thread(gpu, body, preamble=preamble), expected)


@pytest.mark.parametrize(
    ("vector", "dtype"),
    [("char2", np.int8), ("char4", np.int8), ("uchar4", np.uint8), ("short2", np.int16), ("short4", np.int16)]
    + [("float2", np.float32), ("int4", np.int32), ("longlong2", np.int64), ("double2", np.float64)],
)
@pytest.mark.parametrize("load", ["*", "__ldg", "__ldcs"])
def test_vector_loads_and_stores(gpu, vector, dtype, load):
    x = np.random.default_rng(0).integers(-100, 100, (32, int(vector[-1]))).astype(dtype)
    y, sums = gpu.empty(x.shape, dtype), gpu.empty(32, np.int64)
    body = f"auto v = {load}(x + t); sums[t] = (long long)v.x + v.y; v.x = v.y; __stwt(y + t, v);"
    gpu.run(f"const {vector}* x, {vector}* y, long long* sums", body, gpu.upload(x), y, sums)
    np.testing.assert_array_equal(sums.get(), x[:, :2].sum(axis=1))
    np.testing.assert_array_equal(y.get(), np.hstack([x[:, 1:2], x[:, 1:]]))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("__shfl_sync(~0u, t, 37)", 5),
        ("__shfl_sync(~0u, t, 3, 8)", LANES // 8 * 8 + 3),
        ("__shfl_up_sync(~0u, t, 3, 16)", np.where(LANES % 16 < 3, LANES, LANES - 3)),
        ("__shfl_down_sync(~0u, t, 3, 16)", np.where(LANES % 16 > 12, LANES, LANES + 3)),
        ("__shfl_xor_sync(~0u, t, 5)", LANES ^ 5),
        ("__shfl_xor_sync(~0u, t * 0.5, 1) * 2", LANES ^ 1),
        ("__shfl_xor_sync(0xffff << (t & 16), t, 1)", LANES ^ 1),
        ("__ballot_sync(~0u, t % 8 == 1)", 0x02020202),
        ("__ballot_sync(0xff << (t & 24), t % 8 == 1)", 2 << (LANES & 24)),
        ("__all_sync(~0u, t != 4) + 2 * __any_sync(~0u, t == 4) + 4 * __uni_sync(~0u, t > 40)", 6),
        ("__match_any_sync(~0u, t / 2)", np.int32(3) << np.int32(LANES & 30)),
        ("__reduce_add_sync(~0u, t) + __reduce_min_sync(~0u, -t)", 496 - 31),
        ("__syncthreads_count(t < 5) + 10 * __syncthreads_or(t == 9) + 100 * __syncthreads_and(t > 0)", 15),
    ],
)
def test_collectives(gpu, expression, expected):
    np.testing.assert_array_equal(per_thread(gpu, f"y[t] = {expression};"), expected)


def test_lanes_meet_at_different_warp_barriers(gpu):
    body = """__shared__ int a[32];
              if (t < 16) { a[t] = 1; __syncwarp(); y[t] = a[t + 16] * 5; }
              else { atomicExch(a + t, 2); __syncwarp(); atomicAdd(y + t, a[t - 16]); }"""
    np.testing.assert_array_equal(per_thread(gpu, body), np.where(LANES < 16, 10, 1))


def test_a_barrier_does_not_wait_for_threads_that_returned(gpu):
    body = "extern __shared__ int a[]; if (t >= 40) return; a[t] = t; __syncthreads(); y[t] = a[39 - t];"
    np.testing.assert_array_equal(per_thread(gpu, body, 40, block=128, shared=160), np.arange(40)[::-1])


def test_a_warp_may_spin_until_another_has_run(gpu):
    body = "if (t == 0) while (atomicAdd(y, 0) == 0) continue; if (t == 32) atomicExch(y, 1);"
    assert per_thread(gpu, body, 1, block=64) == [1]


def test_atomics(gpu):
    body = """__shared__ int total;
              if (t == 0) total = 0;
              __syncthreads(); atomicAdd(&total, t); __syncthreads();
              if (t == 0) atomicAdd(y, total);
              atomicMin(y + 1, -i); atomicMax((unsigned*)y + 2, i); atomicOr(y + 3, 1 << i % 5);
              atomicInc((unsigned*)y + 4, 9); atomicAdd(y + 6, atomicCAS(y + 5, 0, 7) == 0);"""
    assert per_thread(gpu, body, 7, grid=2, block=64).tolist() == [4032, -127, 127, 31, 8, 7, 1]
    for dtype in (np.float32, np.float64):
        assert per_thread(gpu, "atomicAdd(y, 0.25f);", 1, dtype, grid=3) == [24]


@pytest.mark.parametrize("size", [4, 8, 16])
def test_cp_async_fills_what_it_does_not_read_with_zeros(gpu, size):
    body = f"""__shared__ __align__(16) char tile[32][{size}];
        asm volatile("cp.async.ca.shared.global [%0], [%1], {size}, %2; cp.async.wait_all;"
                     :: "r"(unsigned(__cvta_generic_to_shared(tile[t]))), "l"(x + t * {size}), "r"(t % {size + 1})
                     : "memory");
        for (int j = 0; j < {size}; ++j) y[t * {size} + j] = tile[t][j];"""
    y = gpu.empty((32, size), np.int8)
    gpu.run("const char* x, char* y", body, gpu.upload(np.ones((32, size), np.int8)), y)
    np.testing.assert_array_equal(y.get(), np.arange(size) < LANES[:, None] % (size + 1))


def registers(name, count):
    return "{" + ", ".join(f"{name}{index}" for index in range(count)) + "}"


def run_on_fragments(gpu, code, results, dtype, **fragments):
    """Runs PTX on arrays of [register, lane] words, named as the keywords say, and returns registers d0, d1..."""
    words = np.concatenate([np.ascontiguousarray(x).view(np.uint32).reshape(-1, 32) for x in fragments.values()])
    names = [f"{name}{index}" for name, x in fragments.items() for index in range(len(x))]
    body = f""".reg .b32 a<4>, b<2>, c<4>, d<4>, t; .reg .b64 from, to;
        mov.u32 t, %tid.x; ld.param.u64 from, [x]; ld.param.u64 to, [y];
        mad.wide.u32 from, t, 4, from; mad.wide.u32 to, t, 4, to;
        {"".join(f"ld.global.b32 {name}, [from+{128 * index}];" for index, name in enumerate(names))}
        {code};
        {"".join(f"st.global.b32 [to+{128 * index}], d{index};" for index in range(results))}"""
    y = gpu.empty((results, 32), np.uint32)
    gpu.launch(gpu.load(ptx_kernel(body, ".param .u64 x, .param .u64 y")), gpu.upload(words), y)
    return y.get().view(dtype)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_ldmatrix(gpu, count, transposed):
    rows = np.arange(256, dtype=np.uint16).reshape(32, 8)
    code = f""".shared .align 16 .b8 tile[512];
        mov.u32 b0, tile; mad.lo.u32 b1, t, 16, b0; st.shared.v4.b32 [b1], {registers("a", 4)}; bar.sync 0;
        mad.lo.s32 b1, t, -16, b0;
        ldmatrix.sync.aligned.m8n8.x{count}{".trans" * transposed}.shared.b16 {registers("d", count)}, [b1+496]"""
    loaded = run_on_fragments(gpu, code, count, np.uint16, a=rows.view(np.uint32).T).reshape(count, 8, 8)
    expected = rows[::-1].reshape(4, 8, 8)[:count]
    np.testing.assert_array_equal(loaded, expected.mT if transposed else expected)


def multiply(gpu, types, a, b, c):
    """One mma on whole matrices, cut into fragments as the PTX ISA draws them."""
    k = a.shape[1]
    blocks = k * a.itemsize // 16
    code = (
        f"mma.sync.aligned.m16n8k{k}.row.col.{types} {registers('d', 4)}, "
        f"{registers('a', 2 * blocks)}, {registers('b', blocks)}, {registers('c', 4)}"
    )
    fragments = {
        "a": a.reshape(2, 8, blocks, -1).transpose(2, 0, 1, 3).reshape(2 * blocks, -1),
        "b": b.T.reshape(8, blocks, -1).transpose(1, 0, 2).reshape(blocks, -1),
        "c": c.reshape(2, 8, 4, 2).transpose(0, 3, 1, 2).reshape(4, 32),
    }
    d = run_on_fragments(gpu, code, 4, c.dtype, **fragments)
    return d.reshape(2, 2, 8, 4).transpose(0, 2, 3, 1).reshape(16, 8)


@pytest.mark.parametrize("row_bytes", [16, 32])
@pytest.mark.parametrize(
    ("types", "left", "right", "total"),
    [
        ("f32.tf32.tf32.f32", np.float32, np.float32, np.float32),
        ("f32.f16.f16.f32", np.float16, np.float16, np.float32),
        ("f32.bf16.bf16.f32", ml_dtypes.bfloat16, ml_dtypes.bfloat16, np.float32),
        ("s32.s8.u8.s32", np.int8, np.uint8, np.int32),
        ("s32.u8.s8.s32", np.uint8, np.int8, np.int32),
    ],
)
def test_mma(gpu, types, left, right, total, row_bytes):
    rng, k = np.random.default_rng(0), row_bytes // np.dtype(left).itemsize
    a, b = rng.integers(-128, 128, (16, k)).astype(left), rng.integers(-128, 128, (k, 8)).astype(right)
    c = rng.integers(-1000, 1000, (16, 8)).astype(total)
    np.testing.assert_array_equal(multiply(gpu, types, a, b, c), a.astype(total) @ b.astype(total) + c)


def test_tf32_mma_ignores_the_low_bits_of_its_operands(gpu):
    a, b = np.full((16, 8), 1 + 2**-9 - 2**-23, np.float32), np.eye(8, dtype=np.float32)
    assert (multiply(gpu, "f32.tf32.tf32.f32", a, b, np.zeros_like(a)) == 1 + 2**-10).all()


@pytest.mark.parametrize(("modifier", "expected"), [("", -(2**31) + 30), ("satfinite.", 2**31 - 1)])
def test_integer_mma_wraps_unless_told_to_saturate(gpu, modifier, expected):
    a, b, c = np.ones((16, 32), np.int8), np.ones((32, 8), np.int8), np.full((16, 8), 2**31 - 2, np.int32)
    assert (multiply(gpu, f"{modifier}s32.s8.s8.s32", a, b, c) == expected).all()
