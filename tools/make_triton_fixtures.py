"""Compiles a Triton matmul for sm_80 and writes its PTX to tests/sim/triton/.

Triton lays out tensor-core fragments by its own reading of the hardware, which makes its output an independent
check on the simulator's. It needs no GPU, but it is a large package, so the tests keep the PTX instead:

    pip install triton && python tools/make_triton_fixtures.py
"""

import json
import os
import re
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


def compile_matmul(operand: str, result: str) -> Any:
    signature = {"a": f"*{operand}", "b": f"*{operand}", "c": f"*{result}", "m": "i32", "n": "i32", "k": "i32"}
    aligned = {(index,): [["tt.divisibility", 16]] for index, name in enumerate(signature) if name != "m"}
    source = ASTSource(triton.jit(matmul), {**signature, "tile": "constexpr"}, {"tile": TILE}, aligned)
    return triton.compile(source, GPUTarget("cuda", 80, 32), {"num_warps": WARPS, "num_stages": 3})


def without_debug_info(ptx: str) -> str:
    """Also drops comments and blank lines."""
    lines = (line.partition("//")[0].rstrip() for line in re.split(r"\.(?:file|section)\s", ptx)[0].splitlines())
    return "".join(f"{line}\n" for line in lines if line and not re.match(r"\s*\.loc\s|\$L__(tmp|func_)", line))


def main() -> None:
    os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
    FIXTURES.mkdir(exist_ok=True)
    for name, types in TYPES.items():
        kernel = compile_matmul(*types)
        launch = json.dumps({"tile": TILE, "threads": 32 * WARPS, "shared": kernel.metadata.shared})
        header = f"// {launch}\n// Made by tools/make_triton_fixtures.py with Triton {triton.__version__}.\n"
        (FIXTURES / f"matmul_{name}.ptx").write_text(header + without_debug_info(kernel.asm["ptx"]))


if __name__ == "__main__":
    main()
