"""The kernels that a model needs, and what the compiler makes of them."""

import re
from dataclasses import replace

import onnx_ir as ir

from hexopt import sim
from hexopt.ep import nvrtc
from hexopt.ep.device import default_kind
from hexopt.ep.programs.program import Program
from hexopt.graph.constants import constant_info
from hexopt.graph.load import load
from hexopt.kernels import Gpu
from hexopt.kernels.gpu import gpu_named
from hexopt.ops import TensorInfo
from models.disassembly import disassembled

A100 = Gpu(multiprocessors=108, shared_bytes=163 * 1024)


def program_for(model, shapes, gpu=A100):
    """For an optimized model that runs wholly on the device. Nothing is allocated, so the sizes may be huge."""
    model = model if isinstance(model, ir.Model) else load(model)
    constants = {value: constant_info(value.const_value) for value in model.graph.initializers.values()}
    inputs = {value: TensorInfo(value.dtype, shape) for value, shape in zip(model.graph.inputs, shapes, strict=True)}
    return Program(model, constants, inputs, gpu)


def kernels_for(model, *shapes, gpu=A100):
    return [call.kernel for call in program_for(model, shapes, gpu).calls]


def ptx_of(kernel):
    return nvrtc.image(kernel.source, "compute_80").decode()


def machine_code(kernel, architecture="sm_80"):
    """The kernel's SASS. It must compile without warnings or spills."""
    compiled = nvrtc.compile_source(kernel.source, architecture)
    assert "warning" not in compiled.log, compiled.log
    assert set(re.findall(r"(\d+) bytes spill", compiled.log)) == {"0"}, compiled.log
    return disassembled(compiled.cubin)


def launched(run):
    """The kernels' names, which only the simulator can tell."""
    with sim.recording() as launches:
        run()
    assert all(each.counters.bank_conflicts == 0 for each in launches)
    return [each.kernel for each in launches]


def assert_runs(name, run):
    assert launched(run) == ([name] if default_kind() == "sim" else [])


def h100(*preferred):
    return replace(gpu_named("h100"), preferred=preferred)


def assert_not_serialized(kernel):
    """ptxas would then wait after each wgmma, and only say so in its log."""
    log = nvrtc.compile_source(kernel.source, "sm_90a").log
    assert not any(complaint in log for complaint in ("serializ", "Performance Loss", "ignored", "injected")), log
