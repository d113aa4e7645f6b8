"""Builds hexopt, tests it on the GPU and times it beside PyTorch, in under 8 minutes and with no network.

Each step is a process of its own with a time limit, so a failure, a crash or a hang costs only that step.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
MEASURED = ROOT / "models" / "measured"
TOTAL_SECONDS = 450
PATIENCE = {"cuda": 1, "sim": 4}  # time on a GPU is scarce, but a slow machine should not fail the simulator's run
LOG_CHARACTERS = 8000

# A step reports by printing this and a JSON object, as often as it likes, so that a crash loses only what came later.
RESULT_PREFIX = "result: "

# What tools/gpu_cases.py can measure, the most telling first, as time may run out.
CASES = (
    *("matmul_f16", "attention_f16", "conv_f16", "bert_f16", "map", "softmax", "layer_norm", "gemv_f16"),
    *("wgmma_128x256", "wgmma_128x128", "wgmma_attention_64x64", "wgmma_attention_128x64", "resnet50_f16", "tune"),
    *("matmul_tf32", "matmul_int8", "gemv", "gemv_gated", "matmul_fp32", "matmul_few_tiles", "attention_tf32"),
    *("minilm", "bert", "bert_batch", "vit", "whisper_encoder", "llama", "resnet50", "mobilenet", "unet"),
    *("columns", "long_rows", "scan", "top_k"),
)
SLOW_CASES = ("bert_f16", "resnet50_f16", "tune")  # they compile much
GPU_ONLY_CASES = ("resnet50_f16", "bert_batch")  # on the simulator they would add nothing to the others

SM_90_TESTS = (
    "tests/sim/test_triton_hopper.py",
    "tests/sim/test_hopper.py",
    "tests/kernels/products/test_warpgroups.py",
    "tests/kernels/attention/test_alternatives.py",
)

# The table's headings, with the key and the format of each one's results.
COLUMNS = {
    "error": ("relative_error", ".1e"),
    "CPU nodes": ("host_nodes", "d"),
    "launches": ("launches", "d"),
    "instructions": ("instructions", ",d"),
    "bank conflicts": ("bank_conflicts", ",d"),
    "hexopt µs": ("microseconds", ",.1f"),
    "peer": ("peer", "s"),
    "its µs": ("torch_microseconds", ",.1f"),
    "its error": ("torch_relative_error", ".1e"),
    "torch.compile µs": ("compiled_microseconds", ",.1f"),
}

Result = dict[str, Any]


@dataclass(frozen=True)
class Step:
    name: str
    arguments: Sequence[str]  # Python's
    seconds: float
    environment: Mapping[str, str] = field(default_factory=dict)


def steps(device: str) -> list[Step]:
    # The whole suite runs on the simulator anyway; here a few tests are enough to show that these steps work.
    tests = ["--numprocesses=auto", "--maxprocesses=8"] if device == "cuda" else ["tests/verifier"]
    sm_90_tests = SM_90_TESTS if device == "cuda" else SM_90_TESTS[:1]
    listed = [
        Step("build", ["setup.py", "build_ext", "--inplace", "--parallel=2"], 180),
        # The build treats the libraries as optional, and succeeds without them.
        Step("libraries", ["-c", "import hexopt.sim; hexopt.library_path(); hexopt.sim.library_path()"], 30),
        Step("machine", ["-m", "tools.gpu_cases", device, "machine"], 30),
        Step("tests", ["-m", "pytest", "-m", "device and not zoo", "-q", "--tb=short", *tests], 150),
        Step("minilm_no_graphs", ["-m", "tools.gpu_cases", device, "minilm"], 60, {"HEXOPT_CUDA_GRAPHS": "0"}),
        Step("minilm_no_overlap", ["-m", "tools.gpu_cases", device, "minilm"], 60, {"HEXOPT_DEPENDENT_LAUNCH": "0"}),
        Step("decode", ["-m", "tools.gpu_cases", device, "decode"], 60),
        *(
            Step(name, ["-m", "tools.gpu_cases", device, name], 120 if name in SLOW_CASES else 60)
            for name in CASES
            if device == "cuda" or name not in GPU_ONLY_CASES
        ),
        # Apart from the other tests, since a mistake in a kernel with mbarriers is a hang.
        Step("sm_90_tests", ["-m", "pytest", "-m", "sm_90", "-q", "--tb=short", *sm_90_tests], 90),
    ]
    return [replace(step, seconds=step.seconds * PATIENCE[device]) for step in listed]


def run_step(step: Step, device: str, deadline: float) -> Result:
    start = time.monotonic()
    if start >= deadline:
        return {"status": "out of time"}
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"HEXOPT_DEVICE": device, "PYTHONPATH": search_path, "PYTHONUNBUFFERED": "1"}
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            [sys.executable, "-X", "faulthandler", *step.arguments],
            cwd=ROOT,
            env={**environment, **step.environment},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        try:
            code = process.wait(min(step.seconds, deadline - start))
            status = "ok" if code == 0 else "failed" if code > 0 else "crashed"
        except subprocess.TimeoutExpired:
            status = "timed out"
        finally:
            # The step's own children go with it. A process stuck in the driver may never end, so nothing waits long.
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGKILL)
                process.wait(1)
        output.seek(0)
        return {"status": status, "seconds": round(time.monotonic() - start, 1)} | _parse(output.read())


def _parse(output: str) -> Result:
    result: Result = {}
    log = []
    for line in output.splitlines():
        if line.startswith(RESULT_PREFIX):
            result |= json.loads(line.removeprefix(RESULT_PREFIX))
        else:
            log.append(line)
    return result | {"log": "\n".join(log)[-LOG_CHARACTERS:]}


def table(results: dict[str, Result]) -> str:
    """A row for each step, a column for each kind of result there is, and the last words of each step that failed."""
    columns = {name: column for name, column in COLUMNS.items() if any(column[0] in one for one in results.values())}
    rows = [["", "", *columns]]
    for name, result in results.items():
        cells = ("" if result.get(key) is None else format(result[key], spec) for key, spec in columns.values())
        rows.append([name, result["status"], *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows]
    for name, result in results.items():
        if (result["status"] != "ok" or name.endswith("tests")) and (log := result.get("log", "").strip()):
            lines.append(f"{name}: {log.splitlines()[-1]}")
    return "\n".join(lines)


def store(results: dict[str, Result], folder: Path) -> Path | None:
    """Adds the steps that ran to what is known of the card. A log stays only if it tells why a step failed."""
    if not (card := results.get("machine", {}).get("card")):
        return None
    path = folder / f"{'-'.join(re.findall('[a-z0-9]+', card.lower()))}.json"
    known = json.loads(path.read_text())["steps"] if path.exists() else {}
    for name, result in results.items():
        if result["status"] != "out of time":
            kept = {key: value for key, value in result.items() if key != "log" or result["status"] != "ok"}
            known[name] = kept | {"date": time.strftime("%Y-%m-%d")}
    folder.mkdir(exist_ok=True)
    path.write_text(json.dumps({"card": card, "steps": known}, indent=2) + "\n")
    return path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "sim"), default="cuda", help="sim: small sizes, and no times")
    parser.add_argument("--output", type=Path, default=ROOT / "build" / "gpu_check.json", help="the JSON file to write")
    names = [step.name for step in steps("cuda")]
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="STEP", help=", ".join(names))
    parser.add_argument("--seconds", type=float, default=TOTAL_SECONDS, help="for all steps (default: %(default)s)")
    arguments = parser.parse_args()
    is_real = arguments.device == "cuda"

    deadline = time.monotonic() + arguments.seconds * PATIENCE[arguments.device]
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    results: dict[str, Result] = {}
    stored = None
    for step in steps(arguments.device):
        if step.name in arguments.only or (is_real and step.name == "machine"):
            results[step.name] = run_step(step, arguments.device, deadline)
            arguments.output.write_text(json.dumps({"device": arguments.device, "steps": results}, indent=2) + "\n")
            stored = store(results, MEASURED) if is_real else None
            print(f"{step.name}: {results[step.name]['status']}", file=sys.stderr, flush=True)
    print(f"\n{results.get('machine', {}).get('card', arguments.device)}\n{table(results)}")
    print(f"Wrote {arguments.output}" + (f" and {stored}" if stored else ""))
    if late := [name for name, result in results.items() if result["status"] == "out of time"]:
        print(f"To add the rest: python tools/gpu_check.py --only {' '.join(late)}")
    return 0 if all(result["status"] == "ok" for result in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
