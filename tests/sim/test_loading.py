"""PTX that is malformed, or that the simulator does not know, is an error that says where."""

import random
import re
from pathlib import Path

import pytest

from hexopt import sim
from tests.sim.driver import DriverError, compile_cuda, ptx_kernel

REGISTERS = ".reg .b32 %r<4>; .reg .b64 %rd<2>; .reg .pred %p;"


@pytest.mark.parametrize(
    ("instruction", "report"),
    [
        ("frobnicate.b32 %r0, %r1", "unknown instruction frobnicate"),
        ("add.wibble.s32 %r0, %r1, %r2", r"unknown modifier \.wibble"),
        ("add.ftz.f64 %rd0, %rd0, %rd0", r"unknown modifier \.ftz"),
        ("prmt.b32.f4e %r0, %r1, %r2, %r3", r"unknown modifier \.f4e"),
        ("add %r0, %r1, %r2", "missing or unknown type"),
        ("add.s8 %r0, %r1, %r2", "unsupported form of add"),
        ("mul.s32 %r0, %r1, %r2", r"expected one of \.lo \.hi \.wide"),
        ("add.s32 %r0, %r1", "too few operands"),
        ("add.s32 %r0, %r1, %r2, %r3", "too many operands"),
        ("add.s32 %r4, %r1, %r2", "unknown name %r4"),
        ("add.s64 %rd0, %r1, 1", "%r1 has 32 bits where 64 are needed"),
        ("add.f32 %r0, %r1, 1", "does not fit"),
        ("@%r0 ret", "%r0 has 32 bits where 1 are needed"),
        ("mov.u32 %tid.x, 0", "cannot write to %tid.x"),
        ("mov.u32 %r0, %clock", "unknown name %clock"),
        ("cvt.f32.s32 %r0, %r1", "missing rounding"),
        ("ld.global.v4.b32 {%r0, %r1}, [%rd0]", "must have 4 elements"),
        ("ld.global.b32 %r0, %rd0", "must be an address"),
        ("bra nowhere", "unknown name nowhere"),
        ("call missing", "does not define missing"),
        ("cp.async.cg.shared.global [%r0], [%rd0], 8", "unsupported form of cp"),
    ],
)
def test_bad_instruction_is_named(gpu, instruction, report):
    with pytest.raises(DriverError, match=f"INVALID_PTX: .*{report}") as caught:
        gpu.load(ptx_kernel(f"{REGISTERS}\n{instruction};"))
    assert f"in kernel k\n  at `{instruction}` (PTX line 7)" in str(caught.value)


@pytest.mark.parametrize(
    ("ptx", "report"),
    [
        ("", "line 1: expected '.version', found the end"),
        ("\x7fELF", "not a cubin"),
        (ptx_kernel("ret")[:-1], "expected .*found the end"),
        (ptx_kernel("{" * 100_000), "fewer nested scopes"),
        (ptx_kernel("a: a: ret;"), "duplicate name a"),
        (ptx_kernel(".shared .b8 a[49153];"), "over 48 KB"),
        (ptx_kernel(".local .b8 a[99999999999][99999999999];"), "under 2 GB"),
        (ptx_kernel("", preamble=".global .b8 a[1] = {1, 2};"), "fewer initial values"),
        (ptx_kernel("call f;", preamble=".func f { call f; }"), "recursion in f"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_module_is_refused(gpu, ptx, report):
    with pytest.raises(DriverError, match=f"INVALID_PTX: .*{report}"):
        gpu.load(ptx)


def test_failed_load_frees_the_variables(gpu):
    before = sim.allocated_bytes()
    with pytest.raises(DriverError):
        gpu.load(ptx_kernel("frobnicate;", preamble=".global .b8 table[4096];"))
    assert sim.allocated_bytes() == before


def test_debug_information_is_skipped(gpu):
    source = 'extern "C" __global__ void k(float* y) { y[threadIdx.x] = fabsf(threadIdx.x - 1.0f); }'
    y = gpu.empty(3)
    gpu.launch(gpu.load(compile_cuda(source, "-lineinfo")), y, block=3)
    assert y.get().tolist() == [1, 0, 1]


def test_mangled_ptx_never_crashes(gpu):
    tokens = re.findall(r"\s+|[\w%$]+|.", (Path(__file__).parent / "triton" / "matmul_f16.ptx").read_text())
    rng = random.Random(0)
    refused = 0
    for _ in range(500):
        mangled = tokens.copy()
        mangled[rng.randrange(len(tokens))] = rng.choice(["", rng.choice(tokens)])
        try:
            gpu.load("".join(mangled), "matmul")
        except DriverError:
            refused += 1
    assert refused > 250
