"""Another compiler's tensor-core kernels give exact results, so the fragment layouts are not only our own reading."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.sim.driver import MAX_DYNAMIC_SHARED_SIZE_BYTES, DriverError

OPERAND_TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32, "s8": np.int8}


def fixture(name):
    return (Path(__file__).parent / "triton" / f"matmul_{name}.ptx").read_text()


def multiply(gpu, ptx, dtype, m, n, k):
    """The kernel's product of two matrices of small integers, and the true one."""
    launch = json.loads(ptx.partition("\n")[0].removeprefix("//"))
    rng = np.random.default_rng(0)
    a, b = rng.integers(-128, 128, (m, k)), rng.integers(-128, 128, (k, n))
    c = gpu.empty((m, n), np.int32 if dtype == np.int8 else np.float32)
    operands = gpu.upload(a.astype(dtype)), gpu.upload(b.astype(dtype)), c
    no_scratch = [np.uint64(0)] * 2
    grid = [-(-size // launch["tile"]) for size in (m, n)]
    kernel = gpu.load(ptx, "matmul")
    gpu.call("cuFuncSetAttribute", kernel, MAX_DYNAMIC_SHARED_SIZE_BYTES, launch["shared"])
    gpu.launch(kernel, *operands, m, n, k, *no_scratch, grid=grid, block=launch["threads"], shared=launch["shared"])
    return c.get(), a.astype(np.float64) @ b


@pytest.mark.device
@pytest.mark.parametrize("shape", [(32, 32, 32), (1, 16, 16), (77, 80, 208)])
@pytest.mark.parametrize("name", OPERAND_TYPES)
def test_matmul_is_exact(gpu, name, shape):
    ptx = fixture(name)
    assert "mma.sync" in ptx
    np.testing.assert_array_equal(*multiply(gpu, ptx, OPERAND_TYPES[name], *shape))


def test_wgmma_fed_by_cp_async_is_exact(gpu):
    ptx = fixture("wgmma")
    assert "wgmma.mma_async" in ptx
    np.testing.assert_array_equal(*multiply(gpu, ptx, np.float16, 77, 80, 208))


@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_a_dropped_transpose_changes_the_result(gpu, name):
    ptx = fixture(name).replace(".trans", "")
    assert not np.array_equal(*multiply(gpu, ptx, OPERAND_TYPES[name], 32, 32, 32))


@pytest.mark.parametrize("dropped", ["bar.sync", "cp.async.wait_group"])
@pytest.mark.parametrize("name", OPERAND_TYPES)
def test_dropped_synchronization_is_caught(gpu, name, dropped):
    ptx = "\n".join(line for line in fixture(name).splitlines() if dropped not in line)
    with pytest.raises(DriverError, match=r"(race in|unwritten) shared memory"):
        multiply(gpu, ptx, OPERAND_TYPES[name], 32, 32, 128)
