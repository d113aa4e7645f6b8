"""Triton's side: the best of its usual configurations at a given tile. Triton compiles with no GPU present."""

import contextlib
import math
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptxas
from triton.compiler import ASTSource

from hexopt import sim
from hexopt.kernels.gpu import WARP, gpu_named
from models.synthetic.builder import Arrays
from tests.sim.driver import MAX_DYNAMIC_SHARED_SIZE_BYTES, Gpu
from tools.kernel_benchmark import cases, triton_kernels
from tools.kernel_benchmark.counts import Counts, Resources
from tools.kernel_benchmark.ours import Setting


@dataclass(frozen=True)
class Configuration:
    kernel: Any
    grid: tuple[int, ...]
    constants: Mapping[str, float | None]
    warps: int
    stages: int = 1
    boxes: Mapping[str, list[int]] = field(default_factory=dict)  # of the tensors that move by TMA

    def __str__(self) -> str:
        step = f"step {self.constants['step']}" if "step" in self.constants else ""
        stages = f"{self.stages} stages" if self.stages > 1 else ""
        return ", ".join(filter(None, (f"{self.warps} warps", stages, step, "TMA" if self.boxes else "")))


def _usual_warps(tile: list[int]) -> tuple[int, int]:
    """As the tutorials and `torch.compile` try them for a product."""
    return (4, 8) if math.prod(tile) >= 64 * 64 else (2, 4)


def configurations(case: cases.Case, tile: list[int], has_tma: bool) -> Iterator[Configuration]:
    match case, tile:
        case cases.Matmul(), [rows, columns]:
            grid = (math.ceil(case.rows / rows) * case.columns // columns,)
            steps = (128, 256) if rows * columns <= 32 * 32 else (64, 128) if rows * columns <= 64 * 64 else (32, 64)
            for warps, step in product(_usual_warps(tile), steps):
                constants = {**vars(case), "tile_rows": rows, "tile_columns": columns, "step": step}
                yield Configuration(triton_kernels.matmul, grid, constants, warps, 3)
                if has_tma and warps >= 4 and step == steps[1]:
                    boxes = {"x": [rows, step], "w": [columns, step], "y": [rows, columns]}
                    yield Configuration(triton_kernels.matmul_by_tma, grid, constants, warps, 3, boxes)
        case cases.Attention(), [rows, keys]:
            sizes = {"heads": case.heads, "length": case.length, "size": case.size}
            given = {**sizes, "tile_rows": rows, "tile_keys": keys, **({} if case.is_text else {"mask": None})}
            heads = math.ceil(case.length / rows), case.batch * case.heads
            for warps, stages in product(_usual_warps(tile), (2, 3)):
                yield Configuration(triton_kernels.attention, heads, given, warps, stages)
        case cases.Gemv(), [columns]:
            for warps, step in product((2, 4, 8), (64, 256, 512)):
                constants = {"depth": case.depth, "tile_columns": columns, "step": step}
                yield Configuration(triton_kernels.gemv, (case.columns // columns,), constants, warps)
        case cases.Softmax() | cases.LayerNorm(), [rows]:
            is_norm = isinstance(case, cases.LayerNorm)
            kernel = triton_kernels.layer_norm if is_norm else triton_kernels.softmax
            constants = {**vars(case), "tile_rows": rows, "padded": triton.next_power_of_2(case.columns)}
            constants |= {"epsilon": cases.EPSILON} if is_norm else {}
            yield from (Configuration(kernel, (math.ceil(case.rows / rows),), constants, warps) for warps in (2, 4, 8))
        case cases.Rows(), [elements]:
            kernel = triton_kernels.gated_silu if isinstance(case, cases.GatedSilu) else triton_kernels.residual_relu
            grid, constants = (case.rows * case.columns // elements,), {"columns": case.columns, "tile": elements}
            yield from (Configuration(kernel, grid, constants, warps) for warps in (4, 8))


def best(setting: Setting, tile: list[int]) -> Counts:
    """The least sum of the three counts, of which each takes about one cycle of some unit of a multiprocessor."""
    case = cases.CASES[setting.case]
    arrays = case.arrays()
    expected = case.expected(arrays)
    tried = configurations(case, tile, has_tma=setting.architecture == "sm_90a")
    counted = filter(None, (_count(each, setting, tile, arrays, expected) for each in tried))
    return min(counted, key=lambda counts: counts.instructions + counts.sectors + counts.wavefronts)


def _count(
    configuration: Configuration, setting: Setting, tile: list[int], arrays: Arrays, expected: np.ndarray
) -> Counts | None:
    """None if it spills or does not fit. The result is checked."""
    model = gpu_named(setting.gpu)
    compiled = _compile(configuration, model.architecture)
    ptx, threads, shared = compiled.asm["ptx"], compiled.metadata.num_warps * WARP, compiled.metadata.shared
    resources = Resources.of(_assembler_log(ptx, setting.architecture), threads, shared, model)
    if resources.spills or not resources.resident_warps:
        return None
    with contextlib.closing(Gpu(sim.library_path())) as gpu:
        tensors = {name: gpu.upload(array) for name, array in arrays.items()}
        tensors["y"] = gpu.empty(expected.shape, np.float16)
        arguments, layouts = [], iter(compiled.metadata.tensordesc_meta or ())
        for name in filter(tensors.__contains__, configuration.kernel.arg_names):
            tensor = tensors[name]
            if name in configuration.boxes:
                layout = next(layouts)
                tensor_map = gpu.tensor_map(tensor, layout["block_size"], layout["swizzle"])
                arguments += [tensor_map, *tensor.shape, np.int64(tensor.shape[1]), np.int64(1)]
            else:
                arguments.append(tensor)
        no_scratch = [np.uint64(0)] * 2
        kernel = gpu.load(ptx, compiled.name)
        gpu.call("cuFuncSetAttribute", kernel, MAX_DYNAMIC_SHARED_SIZE_BYTES, shared)
        before = sim.counters()
        gpu.launch(kernel, *arguments, *no_scratch, grid=configuration.grid, block=threads, shared=shared)
        counters = sim.counters() - before
        cases.check(tensors["y"].get(), expected, f"Triton's {setting.name} with {configuration}")
    return Counts.of(f"{configuration}{', wgmma' if 'wgmma' in ptx else ''}", tile, counters, resources)


def _compile(configuration: Configuration, architecture: int) -> Any:
    """Every pointer is said to be aligned, as Triton's launcher would find it."""
    kernel, constants, boxes = configuration.kernel, configuration.constants, configuration.boxes
    signature = {
        name: "constexpr" if name in constants else f"tensordesc<fp16{boxes[name]}>" if name in boxes else "*fp16"
        for name in kernel.arg_names
    }
    aligned = {(n,): [["tt.divisibility", 16]] for n, kind in enumerate(signature.values()) if kind == "*fp16"}
    options = {"num_warps": configuration.warps, "num_stages": configuration.stages, "enable_fp_fusion": True}
    source = ASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", architecture, WARP), options)


def _assembler_log(ptx: str, architecture: str) -> str:
    with tempfile.TemporaryDirectory(prefix="hexopt-") as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [get_ptxas(int(architecture[3:5])).path, "-v", f"-arch={architecture}", "kernel.ptx"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
