"""Compiles Triton matmuls for sm_80 and sm_90a and writes their PTX to tests/sim/triton/.

Triton lays out tensor-core operands by its own reading of the hardware, which makes its output an independent
check on the simulator's. It needs no GPU, but it is a large package, so the tests keep the PTX instead:

    pip install triton && python tools/make_triton_fixtures.py
"""

import json
import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "sim" / "triton"
TILE = 32
WARPS = 4
# The name of each fixture, and Triton's names for the types of its operands and of its result.
TYPES = {"f16": ("fp16", "fp32"), "bf16": ("bf16", "fp32"), "tf32": ("fp32", "fp32"), "s8": ("i8", "i32")}


def matmul(a: tl.tensor, b: tl.tensor, c: tl.tensor, m: tl.int32, n: tl.int32, k: tl.int32, tile: tl.constexpr) -> None:
    """c = a @ b for row-major matrices whose rows are multiples of 16 elements long."""
    rows = tl.program_id(0) * tile + tl.arange(0, tile)[:, None]
    columns = tl.program_id(1) * tile + tl.arange(0, tile)[None, :]
    total = tl.zeros((tile, tile), c.dtype.element_ty)
    for start in range(0, k, tile):
        inner = start + tl.arange(0, tile)
        left = tl.load(a + rows * k + inner[None, :], (rows < m) & (inner[None, :] < k), 0)
        right = tl.load(b + inner[:, None] * n + columns, (inner[:, None] < k) & (columns < n), 0)
        total = tl.dot(left, right, total, out_dtype=c.dtype.element_ty)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


def compile_matmul(operand: str, result: str, tile: int = TILE, architecture: int = 80) -> Any:
    signature = {"a": f"*{operand}", "b": f"*{operand}", "c": f"*{result}", "m": "i32", "n": "i32", "k": "i32"}
    aligned = {(index,): [["tt.divisibility", 16]] for index, name in enumerate(signature) if name != "m"}
    source = ASTSource(triton.jit(matmul), {**signature, "tile": "constexpr"}, {"tile": tile}, aligned)
    return triton.compile(source, GPUTarget("cuda", architecture, 32), {"num_warps": WARPS, "num_stages": 3})


@dataclass(frozen=True)
class Hopper:
    """A matmul whose tensors all move by TMA. The bytes in a line of a block choose its swizzle."""

    operand: str
    tile: tuple[int, int, int]  # rows, columns and depth
    a_transposed: bool = False  # stored with the depth first
    b_transposed: bool = False  # stored with the depth last
    result: str = "fp32"
    negated: bool = False  # the left operand is computed on, so it reaches wgmma in registers
    specialized: bool = False  # one warpgroup copies and the others multiply


HOPPER = {
    "f16": Hopper("fp16", (64, 128, 64), result="fp16"),
    "bf16": Hopper("bf16", (64, 32, 32), a_transposed=True, b_transposed=True),
    "tf32": Hopper("fp32", (64, 16, 8), b_transposed=True),
    "registers": Hopper("fp16", (64, 16, 32), negated=True),
    "tf32_registers": Hopper("fp32", (64, 16, 16), b_transposed=True, negated=True),
    "unswizzled": Hopper("fp16", (64, 8, 16)),
    "specialized": Hopper("fp16", (64, 32, 64), specialized=True),
}


def hopper_matmul(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    c: tl.tensor_descriptor,
    k: tl.int32,
    depth: tl.constexpr,
    a_transposed: tl.constexpr,
    b_transposed: tl.constexpr,
    negated: tl.constexpr,
    specialized: tl.constexpr,
) -> None:
    row, column = tl.program_id(0) * c.block_shape[0], tl.program_id(1) * c.block_shape[1]
    total = tl.zeros(c.block_shape, tl.float32)
    for start in tl.range(0, k, depth, warp_specialize=specialized):
        left = a.load([start, row]).T if a_transposed else a.load([row, start])
        right = b.load([column, start]).T if b_transposed else b.load([start, column])
        total = tl.dot(-left if negated else left, right, total)
    c.store([row, column], total.to(c.dtype))


def compile_hopper(case: Hopper) -> Any:
    rows, columns, depth = case.tile
    a = [depth, rows] if case.a_transposed else [rows, depth]
    b = [columns, depth] if case.b_transposed else [depth, columns]
    blocks = {"a": (case.operand, a), "b": (case.operand, b), "c": (case.result, [rows, columns])}
    flags = {name: value for name, value in asdict(case).items() if isinstance(value, bool)}
    constants = {"depth": depth, **flags}
    signature = {name: f"tensordesc<{dtype}{block}>" for name, (dtype, block) in blocks.items()}
    signature |= {"k": "i32"} | dict.fromkeys(constants, "constexpr")
    source = ASTSource(triton.jit(hopper_matmul), signature, constants)
    return triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": WARPS, "num_stages": 3})


def without_debug_info(ptx: str) -> str:
    """Also drops comments and blank lines."""
    lines = (line.partition("//")[0].rstrip() for line in re.split(r"\.(?:file|section)\s", ptx)[0].splitlines())
    return "".join(f"{line}\n" for line in lines if line and not re.match(r"\s*\.loc\s|\$L__(tmp|func_)", line))


def write(name: str, kernel: Any, facts: dict[str, Any]) -> None:
    """The first line says how to launch the kernel."""
    launch = json.dumps({**facts, "threads": 32 * kernel.metadata.num_warps, "shared": kernel.metadata.shared})
    header = f"// {launch}\n// Made by tools/make_triton_fixtures.py with Triton {triton.__version__}.\n"
    (FIXTURES / f"{name}.ptx").write_text(header + without_debug_info(kernel.asm["ptx"]))


def main() -> None:
    os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
    FIXTURES.mkdir(exist_ok=True)
    for name, types in TYPES.items():
        write(f"matmul_{name}", compile_matmul(*types), {"tile": TILE})
    write("matmul_wgmma", compile_matmul(*TYPES["f16"], 64, 90), {"tile": 64})  # fed by cp.async
    for name, case in HOPPER.items():
        kernel = compile_hopper(case)
        write(f"hopper_{name}", kernel, {**asdict(case), "maps": kernel.metadata.tensordesc_meta})


if __name__ == "__main__":
    main()
