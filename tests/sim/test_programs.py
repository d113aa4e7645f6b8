"""Whole kernels: control flow, calls, the state spaces, and threads that work together."""

import numpy as np
import pytest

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


def test_a_function_indexes_its_argument_and_keeps_its_shared_memory(gpu):
    preamble = """struct Table { int at[8]; };
        __device__ __noinline__ int swap_in(const Table table, int index) {
            __shared__ int kept[32];
            int old = index < 0 ? kept[threadIdx.x] : 0;
            kept[threadIdx.x] = table.at[index & 7];
            return old;
        }"""
    table, y = np.array((10 * np.arange(8),), [("at", np.int32, 8)]), gpu.empty(32, np.int32)
    body = "swap_in(table, t); y[t] = swap_in(table, -1) + table.at[t / 4];"
    gpu.run("const Table table, int* y", body, table, y, preamble=preamble)
    np.testing.assert_array_equal(y.get(), 10 * (LANES % 8 + LANES // 4))


@pytest.mark.parametrize("vector", ["char2", "char4", "uchar4", "short2", "short4", "float2", "int4", "longlong2"])
@pytest.mark.parametrize("load", ["*", "__ldg", "__ldcs"])
def test_vector_loads_and_stores(gpu, vector, load):
    dtype = {"char": "i1", "uchar": "u1", "short": "i2", "float": "f4", "int": "i4", "longlong": "i8"}[vector[:-1]]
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


def test_a_warp_may_spin_until_another_has_published_a_value(gpu):
    body = """if (t == 0) { while (*(volatile int*)y == 0) continue; __threadfence(); y[2] = y[1]; }
              if (t == 32) { y[1] = 7; __threadfence(); atomicExch(y, 1); }"""
    assert per_thread(gpu, body, 3, block=64).tolist() == [1, 7, 7]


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
