"""What an optimized zoo model costs on stock ONNX Runtime's CPU provider, with and without packed weights."""

import argparse
import multiprocessing
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import onnxruntime as ort

import hexopt
from models.zoo import ZOO

_SKIPS = {"packed": (), "--skip pack_weights": ("pack_weights",)}


def _session(path: Path) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _cpu_seconds(action: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    action(*arguments)
    return time.process_time() - start


def _loading(path: Path) -> tuple[float, int]:
    """Seconds, and the peak of this process's memory in MB. Linux only."""
    seconds = _cpu_seconds(_session, path)
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return seconds, int(kilobytes) // 1000


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.stock_runtime", description=__doc__)
    parser.add_argument("name", choices=ZOO)
    parser.add_argument("--runs", type=int, default=30)
    arguments = parser.parse_args()
    entry = ZOO[arguments.name]
    with tempfile.TemporaryDirectory(prefix="hexopt-") as scratch:
        files = {"original": entry.path()}
        for label, skip in _SKIPS.items():
            files[label] = Path(scratch, f"{len(files)}.onnx")
            hexopt.optimize(entry.path(), files[label], skip=skip)
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            loadings = pool.map(_loading, files.values(), chunksize=1)
        sessions, feed = list(map(_session, files.values())), entry.feeds()["usual"]
    # In turns, so that a change in the machine's load meets all alike.
    rounds = [[_cpu_seconds(session.run, None, feed) for session in sessions] for _ in range(arguments.runs)]
    for number, (label, (seconds, megabytes)) in enumerate(zip(files, loadings, strict=True)):
        ratio = statistics.median(each[number] / each[0] for each in rounds)
        print(f"| {entry.name} | {label} | {ratio:.2f} | {seconds:.1f} s | {megabytes} MB |")


if __name__ == "__main__":
    main()
