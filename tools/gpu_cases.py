"""One step of gpu_check.py: checks a model against the CPU provider, and then times it beside PyTorch.

A time is the median wall time of one call that ends with the GPU idle. Inputs and outputs stay on the device.
"""

import dataclasses
import json
import os
import platform
import runpy
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module, metadata, util
from itertools import islice
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxruntime as ort

from hexopt import register, sim
from hexopt.ep.bridge import PROVIDER_NAME
from hexopt.ep.device import open_device
from hexopt.graph.save import save
from hexopt.kernels.attention.tiling import WARPGROUP_TILINGS
from hexopt.kernels.products import warpgroups
from hexopt.measuring.benchmark import bench
from hexopt.measuring.tuning import tune
from hexopt.optimizer import optimize
from hexopt.verifier import verify
from hexopt.verifier.agreement import Agreement
from models.synthetic import FULL, TINY, Architecture, kernels
from models.synthetic.builder import Arrays
from models.synthetic.encoders import Bert
from models.synthetic.llama import Llama
from models.synthetic.mobilenet import MobileNet
from models.synthetic.unet import UNet
from tools.gpu_check import RESULT_PREFIX, ROOT

FIRST_RUNS = 3  # `torch.compile` records its CUDA graph in the second
WARM_UP_SECONDS = 0.2
TIMED_SECONDS = 1.0
FIRST_STEPS = {"cuda": 16, "sim": 2}
TUNING_SECONDS = 40
ONE_LAYER = Bert(layers=1, width=32, heads=2, opset=17, vocabulary=100, positions=64)
WITHOUT_PEER = (kernels.QuantizedMatMul, Llama, MobileNet, UNet)  # importing PyTorch takes seconds
PACKAGES = ("cupy", "numpy", "nvidia-cuda-nvrtc", "onnx", "onnxruntime", "torch")


@dataclass(frozen=True)
class Case:
    full: Architecture
    tiny: Architecture
    batch: int = 1  # at full size
    precision: str = "tf32"
    schedule: str | None = None  # a candidate for sm_90, which is forced
    is_headline: bool = False  # and so also run by `hexopt bench` and `torch.compile`


MATMUL_F16 = Case(kernels.MatMul(4096, 4096, ir.DataType.FLOAT16), kernels.MatMul(33, 128, ir.DataType.FLOAT16))
ATTENTION_F16 = Case(
    kernels.Attention(2048, 1024, ir.DataType.FLOAT16), kernels.Attention(33, 128, ir.DataType.FLOAT16)
)

# At full size the first three move 268 MB each, to measure the card's memory and not its L2 cache. They multiply no
# matrices, so they are held to the strict bound.
CASES = {
    "map": Case(kernels.BiasGelu(8192, 4096), kernels.BiasGelu(33, 64), precision="fp32"),
    "softmax": Case(kernels.Softmax(32768, 1024), kernels.Softmax(33, 64), precision="fp32"),
    "layer_norm": Case(kernels.LayerNorm(32768, 1024), kernels.LayerNorm(33, 64), precision="fp32"),
    "matmul_tf32": Case(kernels.MatMul(4096, 4096), kernels.MatMul(33, 64)),
    "matmul_f16": MATMUL_F16,
    **{name: dataclasses.replace(MATMUL_F16, schedule=name) for name in warpgroups.NAMES},
    "matmul_int8": Case(kernels.QuantizedMatMul(4096, 4096), kernels.QuantizedMatMul(33, 64), precision="fp32"),
    "matmul_fp32": Case(kernels.MatMul(4096, 4096), kernels.MatMul(33, 64), precision="fp32"),
    "matmul_few_tiles": Case(kernels.MatMul(32, 1536), kernels.MatMul(9, 256)),
    "gemv": Case(kernels.MatMul(1, 8192), kernels.MatMul(1, 64), precision="fp32"),
    "gemv_f16": Case(kernels.MatMul(8, 8192, ir.DataType.FLOAT16), kernels.MatMul(4, 64, ir.DataType.FLOAT16)),
    "gemv_gated": Case(kernels.GatedUnit(1, 1024), kernels.GatedUnit(1, 64), precision="fp32"),
    "attention_tf32": Case(kernels.Attention(2048, 1024), kernels.Attention(33, 128)),
    "attention_f16": ATTENTION_F16,
    **{each.name: dataclasses.replace(ATTENTION_F16, schedule=each.name) for each in WARPGROUP_TILINGS},
    "columns": Case(kernels.ColumnSoftmax(256, 131072), kernels.ColumnSoftmax(33, 64), precision="fp32"),
    "long_rows": Case(kernels.Softmax(16, 262144), kernels.Softmax(1, 32768), precision="fp32"),
    "scan": Case(kernels.CumSum(32768, 1024), kernels.CumSum(33, 64), precision="fp32"),
    "top_k": Case(kernels.TopK(8, 50257), kernels.TopK(1, 2049), precision="fp32"),
    "conv_f16": Case(kernels.Convolution(32, 28, 128), kernels.Convolution(1, 4, 16)),
    "bert_f16": Case(FULL["bert"], ONE_LAYER, precision="fp16", is_headline=True),
    "resnet50_f16": Case(FULL["resnet50"], TINY["resnet50"], precision="fp16", is_headline=True),
    "bert_batch": Case(FULL["bert"], TINY["bert"], batch=64),
    **{name: Case(FULL[name], TINY[name]) for name in FULL},
}


def report(**results: Any) -> None:
    print(RESULT_PREFIX + json.dumps(results))


def describe_machine(device: str) -> None:
    installed = {found.name.lower(): found.version for found in metadata.distributions() if found.name}
    versions = {name: installed[name] for name in sorted(installed) if name.startswith(PACKAGES)}
    report(versions={"python": platform.python_version(), **versions})
    card = open_device(device)
    report(card=card.name, compute_capability=card.compute_capability, multiprocessors=card.multiprocessors)
    if device == "cuda":
        report(cuda_driver=import_module("cupy").cuda.runtime.driverGetVersion())


def measure(case: Case, device: str, folder: Path) -> None:
    architecture, batch = (case.full, case.batch) if device == "cuda" else (case.tiny, 2)
    model, feed = architecture.build(), architecture.inputs(batch)
    report(model=repr(architecture), input_shape=next(iter(feed.values())).shape)
    original, optimized = folder / "original.onnx", folder / "optimized.onnx"
    save(model, original)
    optimize(original, optimized, precision=case.precision)

    found = verify(original, optimized, device=device, inputs=feed)
    report(relative_error=found.relative_error, bound=found.bound, host_nodes=len(found.host_nodes or ()))
    fail_on(found.differences)
    if found.host_nodes and all(node.op_type != "Conv" for node in model.graph):
        sys.exit(f"nodes ran on the CPU provider: {', '.join(found.host_nodes)}")

    wanted = ort.InferenceSession(original, providers=["CPUExecutionProvider"]).run(None, feed)
    measure_hexopt(optimized, feed, device, wanted, Agreement(found.bound))
    if case.is_headline:
        measure_providers(original, optimized, feed, device)
    if util.find_spec("torch") and not case.schedule and not isinstance(architecture, WITHOUT_PEER):
        measure_torch(architecture, model, feed, device, case, wanted, found.bound)


def measure_providers(original: Path, optimized: Path, feed: Arrays, device: str) -> None:
    """The CUDA provider, if it is installed, and the profile. TensorRT would build for longer than a step may take."""
    peers = [name for name in ort.get_available_providers() if name == "CUDAExecutionProvider"]
    found = bench(
        optimized, original=original, inputs=feed, device=device, providers=[PROVIDER_NAME, *peers], resident=True
    )
    report(bench=dataclasses.asdict(found))
    fail_on([each.problem or "" for each in found.latencies if each.provider == PROVIDER_NAME and each.problem])


def measure_tuning(device: str, folder: Path) -> None:
    """The winners are thrown away, so that the other steps measure what an untuned session does."""
    os.environ |= {"HEXOPT_TUNED_DIR": str(folder), "HEXOPT_SIM_GPU": "h100"}
    architecture = FULL["bert"] if device == "cuda" else MATMUL_F16.tiny
    report(model=repr(architecture))
    found = tune(
        architecture.build(),
        inputs=architecture.inputs(1 if device == "cuda" else 2),
        device=device,
        seconds=TUNING_SECONDS,
        candidates=() if device == "cuda" else warpgroups.NAMES[-1:],
        precision="fp16" if device == "cuda" else None,
    )
    report(tune=dataclasses.asdict(found))
    attempts = (each for node in found.nodes for each in (node.usual, *node.candidates))
    fail_on([f"{each.schedule} was rejected: {each.rejection}" for each in attempts if each.rejection])
    fail_on(() if found.ok and found.nodes else found.notes)


def measure_hexopt(path: Path, feed: Arrays, device: str, wanted: list[Any], agreement: Agreement) -> None:
    session = ort.InferenceSession(path, providers=[(PROVIDER_NAME, {"device": device})], enable_fallback=False)
    binding = session.io_binding()
    for name, array in feed.items():
        binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(array, "cuda"))
    for output in session.get_outputs():
        binding.bind_output(output.name, "cuda")

    def run() -> None:
        session.run_with_iobinding(binding)

    if device == "sim":
        before = sim.counters()
        run()
        report(**dataclasses.asdict(sim.counters() - before))
    report_time("microseconds", run, device)
    agreement.compare("outputs left on the device", wanted, binding.copy_outputs_to_cpu())
    fail_on(agreement.differences)


def measure_decoding(device: str) -> None:
    """The time of one step of examples/decode.py, whose shapes never repeat. The first steps compile the kernels."""
    architecture = (FULL if device == "cuda" else TINY)["llama"]
    decode = runpy.run_path(str(ROOT / "examples" / "decode.py"))["decode"]
    register()
    with tempfile.TemporaryDirectory() as folder:
        save(architecture.build(), path := Path(folder, "decoder.onnx"))
        session = ort.InferenceSession(path, providers=[(PROVIDER_NAME, {"device": device})], enable_fallback=False)
    steps = decode(session, [1])
    report(model=repr(architecture), tokens=list(islice(steps, FIRST_STEPS[device])))
    report_time("microseconds", lambda: next(steps), device)


def measure_torch(
    architecture: Architecture, model: ir.Model, feed: Arrays, device: str, case: Case, wanted: list[Any], bound: float
) -> None:
    """Compiling comes last, since it may take the rest of the step's time."""
    from tools.torch_baselines import Baseline, baseline

    def measure_one(key: str, run: Baseline) -> None:
        (agreement := Agreement(bound)).compare(f"the output of {run.name}", wanted, [run().cpu().numpy()])
        report(**{f"{key}_relative_error": agreement.relative_error})
        fail_on(agreement.differences)
        report_time(f"{key}_microseconds", run, device)

    if eager := baseline(architecture, model, feed, "cuda" if device == "cuda" else "cpu", case.precision):
        report(peer=eager.name)
        measure_one("torch", eager)
        if case.is_headline:
            measure_one("compiled", eager.compiled())


def report_time(key: str, run: Callable[[], object], device: str) -> None:
    """The simulator goes through the same loop once, so that the loop is tested, but it has no times to report."""
    if device == "sim":
        median_seconds(run, lambda: None, 0)
        return
    synchronize = import_module("cupy").cuda.runtime.deviceSynchronize
    for _ in range(FIRST_RUNS):
        run()
    median_seconds(run, synchronize, WARM_UP_SECONDS)
    report(**{key: 1e6 * median_seconds(run, synchronize, TIMED_SECONDS)})


def median_seconds(run: Callable[[], object], synchronize: Callable[[], None], duration: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + duration
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def fail_on(differences: Sequence[str]) -> None:
    if differences:
        sys.exit("\n".join(differences))


def measure_forced(case: Case, schedule: str, device: str, folder: Path) -> None:
    os.environ |= {"HEXOPT_SCHEDULES": schedule, "HEXOPT_SIM_GPU": "h100"}
    card = open_device(device)
    if card.compute_capability != (9, 0):
        report(skipped="only an sm_90 GPU has wgmma")
        return
    measure(case, device, folder)
    if schedule not in card.kernel_names:
        sys.exit(f"{schedule} was not offered; these ran instead: {', '.join(sorted(card.kernel_names))}")


def main(device: str, name: str) -> None:
    if name == "machine":
        describe_machine(device)
    elif name == "decode":
        measure_decoding(device)
    else:
        with tempfile.TemporaryDirectory() as folder:
            if name == "tune":
                measure_tuning(device, Path(folder))
            elif (case := CASES[name]).schedule:
                measure_forced(case, case.schedule, device, Path(folder))
            else:
                measure(case, device, Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
