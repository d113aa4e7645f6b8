"""What is asked of a quantized model on the simulator: that it runs as integers, and that each kernel is right.

The last bit of a float can flip a rounding, and the flips add up from layer to layer. So a kernel is compared with its
function on the very input that it got on the device.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx_ir as ir

from hexopt.ep import nvrtc
from hexopt.graph import fused
from hexopt.graph.load import load
from hexopt.planner import Report
from hexopt.verifier.agreement import BOUNDS, Agreement
from hexopt.verifier.runner import Runner
from models.coalescing import calls_of
from models.disassembly import disassembled
from models.synthetic.builder import Arrays

MOST_FLIPS = 0.005  # the share of a kernel's levels that may be a step off
_ARCHITECTURE = "sm_80"
_PRODUCTS = {"Conv", "ConvInteger", "ConvTranspose", "Gemm", "MatMul", "MatMulInteger"}
_ON_TENSOR_CORES, _DIRECT = "int8_matmul", "integer_direct"
_POOL_GROWTH = 2  # the most by which the provider rounds a pool up
_SPARE_BYTES = 1 << 20  # of device memory, for inputs, outputs and alignment


def kernel_faults(optimized: Path, feed: Arrays) -> Iterator[str]:
    """Levels must be within one step of the function's on the CPU, and floats within the bound for TF32."""
    model = load(optimized)
    results = [value for node in model.graph if node.domain == fused.DOMAIN for value in node.outputs]
    model.graph.outputs.extend([value for value in results if not value.is_graph_output()])
    with tempfile.TemporaryDirectory(prefix="hexopt-") as scratch:
        got = Runner(model, model, "sim", Path(scratch, "device")).run(feed)
        given = {_cut(model.graph, value): got[value.name or ""] for value in results}
        wanted = Runner(model, model, "cpu", Path(scratch, "functions")).run(feed | given)
    agreement = Agreement(BOUNDS["tf32"])
    for name, levels in wanted.items():
        if levels.dtype.kind not in "iu" or levels.itemsize > 2:
            agreement.compare(f"the kernel of {name!r}", levels, got[name])
            continue
        steps = np.abs(levels.astype(np.int64) - got[name])
        if steps.max(initial=0) > 1 or steps.sum() > 1 + MOST_FLIPS * steps.size:
            yield f"{np.count_nonzero(steps)} of {steps.size} levels of {name!r} are up to {steps.max()} steps off"
    yield from agreement.differences


def _cut(graph: ir.Graph, value: ir.Value) -> str:
    """The readers of a value read a new input, whose name is returned."""
    name = f"given {value.name}"
    graph.inputs.append(given := ir.Value(name=name, type=value.type, shape=value.shape))
    for reader, position in list(value.uses()):
        reader.replace_input_with(position, given)
    return name


def schedule_faults(report: Report) -> Iterator[str]:
    """All products but a float attention's must be of integers. One kernel of each tile size is disassembled."""
    schedules: dict[str, list[str]] = {}
    for kernel in report.kernels:
        if not _PRODUCTS.isdisjoint(kernel.operators):
            schedules.setdefault(kernel.node, []).append(kernel.schedule)
    for node, names in schedules.items():
        if not any(kind in name for name in names for kind in (_ON_TENSOR_CORES, _DIRECT, "attention")):
            yield f"node {node!r} runs as {', '.join(names)}, and so not as integers"
    for name, source in {k.schedule: k.source for k in report.kernels if _ON_TENSOR_CORES in k.schedule}.items():
        if "IMMA" not in disassembled(nvrtc.image(source, _ARCHITECTURE)):
            yield f"the machine code of {name} has no IMMA"


def memory_faults(model: ir.Model, feed: Arrays, allocated: int, report: Report) -> Iterator[str]:
    """A float copy of a weight would be made by a launch, or else be in memory that the file does not explain."""
    for call in calls_of(model, feed):
        read = [call.storage[buffer] for buffer in call.kernel.inputs]
        if read and all(isinstance(each, ir.Value) and each.is_initializer() for each in read):
            yield f"a launch of node {call.node.name!r} stores what it computes from weights alone"
    stored = sum(value.const_value.nbytes for value in model.graph.initializers.values() if value.const_value)
    if allocated > (most := stored + _POOL_GROWTH * report.pool_bytes + _SPARE_BYTES):
        yield f"the device holds {allocated} bytes, where the weights and the pool explain {most}"
