"""How long a session takes to start, on hexopt's provider and on the CPU provider, with a cold cache and a warm one."""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import onnxruntime as ort

import hexopt
from hexopt.ep import nvrtc
from hexopt.ep.bridge import PROVIDER_NAME
from hexopt.ep.replay import Replayable
from models.zoo import ZOO
from tools.measuring import print_table

_CPU_PROVIDER = "CPUExecutionProvider"


@dataclass(frozen=True)
class Start:
    """In CPU seconds, over all threads."""

    creating: float
    preparing: float  # what the first run does before it launches: lowering, compiling and loading kernels
    compiled: int


def start(path: Path, provider: str, cache: Path, feed: dict[str, Any]) -> Start:
    """In a process that has made no session yet."""
    os.environ["HEXOPT_CACHE_DIR"] = str(cache)
    hexopt.register()
    began = time.process_time()
    session = ort.InferenceSession(path, providers=[provider], enable_fallback=False)
    creating, spent = time.process_time() - began, list[float]()
    if provider == _CPU_PROVIDER:
        return Start(creating, 0, 0)
    with (
        mock.patch.object(Replayable, "specialize", _timed(Replayable.specialize, spent)),
        mock.patch.object(nvrtc, "compile_source", wraps=nvrtc.compile_source) as compiling,
    ):
        session.run(None, feed)
    return Start(creating, sum(spent), len(compiling.call_args_list))


def _timed(function: Callable[..., Any], spent: list[float]) -> Callable[..., Any]:
    def timed(*arguments: Any) -> Any:
        began = time.process_time()
        result = function(*arguments)
        spent.append(time.process_time() - began)
        return result

    return timed


def _in_a_new_process(*arguments: Any) -> Start:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(start, arguments)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark_start", description=__doc__)
    parser.add_argument("name", choices=ZOO, nargs="?", default="minilm")
    parser.add_argument("--repeats", type=int, default=5, help="of each warm start, of which the fastest counts")
    arguments = parser.parse_args()
    entry = ZOO[arguments.name]
    with tempfile.TemporaryDirectory(prefix="hexopt-") as scratch:
        plain, optimized, feed = entry.path(), Path(scratch, "optimized.onnx"), entry.feeds()["usual"]
        hexopt.optimize(plain, optimized)
        cases = {
            "CPU provider, original": (plain, _CPU_PROVIDER, Path(scratch), feed),
            "hexopt, optimized": (optimized, PROVIDER_NAME, Path(scratch, "first"), feed),
            "hexopt, original": (plain, PROVIDER_NAME, Path(scratch, "second"), feed),
        }
        cold = {f"{label}, cold": _in_a_new_process(*case) for label, case in cases.items() if PROVIDER_NAME in case}
        # In turns, so that a change in the machine's load meets all alike.
        rounds = [{label: _in_a_new_process(*case) for label, case in cases.items()} for _ in range(arguments.repeats)]
    best = {label: min((each[label] for each in rounds), key=lambda s: s.creating + s.preparing) for label in cases}
    base = best["CPU provider, original"].creating
    rows = []
    for label, each in (best | cold).items():
        times = each.creating, each.creating + each.preparing
        rows.append([label, *(f"{seconds:.2f} s ({seconds / base:.1f}×)" for seconds in times), str(each.compiled)])
    print_table(entry.name, ["Session", "Creation", "With the first run's preparation", "Kernels compiled"], rows)


if __name__ == "__main__":
    main()
