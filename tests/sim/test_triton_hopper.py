"""Triton's sm_90a kernels give exact results, and each bug that is planted in them is caught."""

import json
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from hexopt import sim
from tests.sim.driver import MAX_DYNAMIC_SHARED_SIZE_BYTES, DriverError

TYPES = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": np.float32}
FIXTURES = {
    path.stem.removeprefix("hopper_"): path.read_text()
    for path in sorted((Path(__file__).parent / "triton").glob("hopper_*.ptx"))
}


def multiply(gpu, ptx, m=72, n=136, k=328):
    """The kernel's product of two matrices of small integers, and the true one."""
    case = json.loads(ptx.partition("\n")[0].removeprefix("//"))
    rng, dtype = np.random.default_rng(0), TYPES[case["operand"]]
    a, b = rng.integers(-8, 9, (m, k)), rng.integers(-8, 9, (k, n))
    tensors = [
        gpu.upload((a.T if case["a_transposed"] else a).astype(dtype)),
        gpu.upload((b.T if case["b_transposed"] else b).astype(dtype)),
        gpu.empty((m, n), TYPES[case["result"]]),
    ]
    arguments = []
    for tensor, layout in zip(tensors, case["maps"], strict=True):
        tensor_map = gpu.tensor_map(tensor, layout["block_size"], layout["swizzle"])
        arguments += [tensor_map, *tensor.shape, np.int64(tensor.shape[1]), np.int64(1)]
    no_scratch = [np.uint64(0)] * 2
    grid = [-(-size // tile) for size, tile in zip((m, n), case["tile"], strict=False)]
    kernel = gpu.load(ptx, "hopper_matmul")
    gpu.call("cuFuncSetAttribute", kernel, MAX_DYNAMIC_SHARED_SIZE_BYTES, case["shared"])
    gpu.launch(kernel, *arguments, k, *no_scratch, grid=grid, block=case["threads"], shared=case["shared"])
    return tensors[2].get(), ((-a if case["negated"] else a) @ b).astype(tensors[2].dtype)


def edited(name, pattern, replacement):
    ptx, count = re.subn(pattern, replacement, FIXTURES[name])
    assert count
    return ptx


def test_the_fixtures_cover_every_swizzle_and_role():
    cases = [json.loads(ptx.partition("\n")[0].removeprefix("//")) for ptx in FIXTURES.values()]
    assert {layout["swizzle"] for case in cases for layout in case["maps"][:2]} == {0, 1, 2, 3}
    for instruction in ("setmaxnreg", "stmatrix", "elect.sync", "mbarrier.inval", ".tf32.tf32", ".bf16.bf16"):
        assert any(instruction in ptx for ptx in FIXTURES.values())


@pytest.mark.sm_90
@pytest.mark.parametrize("shape", [(72, 136, 328), (8, 8, 8)])
@pytest.mark.parametrize("name", FIXTURES)
def test_matmul_is_exact(gpu, name, shape):
    np.testing.assert_array_equal(*multiply(gpu, FIXTURES[name], *shape))


@pytest.mark.parametrize(
    ("name", "pattern", "replacement"),
    [
        ("f16", r"(wgmma.mma_async.*), 1, 0, 1;", r"\1, -1, 0, 1;"),
        ("bf16", r'"swizzle": 2', '"swizzle": 0'),
        ("tf32", r'"swizzle": 1', '"swizzle": 0'),
        ("registers", r"(wgmma.mma_async.*\{)(%r\d+),(%r\d+),(%r\d+),(%r\d+)\}", r"\1\2,\4,\3,\5}"),
        ("f16", r"(stmatrix.*x4)", r"\1.trans"),
    ],
)
def test_a_changed_layout_changes_the_result(gpu, name, pattern, replacement):
    assert not np.array_equal(*multiply(gpu, edited(name, pattern, replacement), 64, 128, 256))


NO_WAIT = r"mbarrier.try_wait\S* (\S+),.*", r"mov.pred \1, 1;"


@pytest.mark.parametrize(
    ("name", "pattern", "replacement", "report"),
    [
        ("f16", *NO_WAIT, "no wait for that copy"),
        ("registers", *NO_WAIT, "no wait for that copy"),
        ("specialized", *NO_WAIT, "more arrive than|race in shared|unwritten shared"),
        ("f16", r"(wgmma.wait_group\S*) 1", r"\1 3", "came before the wait_group"),
        ("f16", r"(wgmma.wait_group\S*) 0", r"\1 1", "race in registers.*no wgmma.wait_group"),
        ("registers", r"(wgmma.wait_group\S*) 1", r"\1 2", "race in registers.*no wgmma.wait_group"),
        ("f16", r"wgmma.commit_group.*", "", "race in"),
        (
            "f16",
            r"(wgmma.mma_async.*), 0, 1;",
            r"\1, 0, 0;",
            "race in shared",
        ),  # untransposed, it strays from its stage
        ("bf16", r"(wgmma.mma_async.*), 1, 0;", r"\1, 0, 0;", "race in shared"),
        ("f16", r"wgmma.fence.*", "", "no wgmma.fence precedes"),
        ("registers", r"(?s)(wgmma.fence.*)wgmma.fence\S*", r"\1", "no wgmma.fence lies between"),
        (
            "f16",
            r"(?s)(wgmma.wait_group\S* 1;.*?)(wgmma.wait_group)",
            lambda m: re.sub(r"bar.sync.*", "", m[0]),
            "race",
        ),
        ("f16", r"fence.proxy.async.*", "", "need fence.proxy.async"),
        ("f16", r"cp.async.bulk.wait_group.*", "", "unfinished work.*cp.async.bulk.wait_group"),
        ("f16", r"cp.async.bulk.commit_group.*", "", "unfinished work"),
        ("f16", r"(arrive.expect_tx.*), \d+;", r"\1, 65536;", r"barrier deadlock.*lacks 0 of 1 arrivals and \d+ bytes"),
        ("f16", r"(arrive.expect_tx.*), \d+;", r"\1, 8192;", "no wait for that copy"),
        ("f16", r"(mbarrier.init.*), 1;", r"\1, 2;", "barrier deadlock.*lacks 1 of 2 arrivals"),
        ("f16", r".*mbarrier.init.*", "", "unwritten shared memory"),
        ("specialized", r".*mbarrier.arrive.shared.*", "", "barrier deadlock"),
        ("f16", "sm_90a", "sm_90", "wgmma needs .target sm_90a"),
        ("f16", "sm_90a", "sm_80", "needs .target sm_90 or later"),
    ],
)
def test_a_planted_bug_is_caught(gpu, name, pattern, replacement, report):
    with pytest.raises(DriverError, match=report):
        multiply(gpu, edited(name, pattern, replacement), 64, 128, 512)


def test_traffic_is_counted_and_recorded_by_tensor_map(gpu):
    with sim.recording() as launches:
        multiply(gpu, FIXTURES["f16"], 40, 128, 192)
    (launch,) = launches
    assert [traffic.used_bytes for traffic in launch.loads.values() if traffic.sectors] == [40 * 192 * 2, 192 * 128 * 2]
    assert launch.counters.global_load_sectors == (40 + 128) * 192 * 2 // 32
    assert launch.counters.global_store_sectors == 40 * 128 * 2 // 32
    # Every tile passes through shared memory twice.
    assert launch.counters.shared_wavefronts == 2 * ((64 + 128) * 192 + 64 * 128) * 2 // 128
    assert launch.counters.bank_conflicts == 0
