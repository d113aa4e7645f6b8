"""ldmatrix and mma, one instruction at a time."""

import ml_dtypes
import numpy as np
import pytest

from tests.sim.driver import ptx_kernel

pytestmark = pytest.mark.device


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
