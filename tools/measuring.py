"""What the benchmarks measure, of a model and of a whole process, and the tables in which they print it."""

import json
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

MEGABYTE = 1e6
_ROOT = Path(__file__).resolve().parents[1]
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024

# A process starts with its parent's peak memory as its own, so this small one stands between them.
_LAUNCHER = """
import json, resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss]))
"""


class ProcessError(Exception):
    """A measured process failed. The message is the last line that it printed."""


@dataclass(frozen=True)
class Cost:
    seconds: float  # of CPU, user and system, over all threads
    peak_bytes: int  # resident, mapped files included

    @staticmethod
    def best(costs: Sequence["Cost"]) -> "Cost":
        """Other work on the machine only ever adds time, but a peak that was reached once can be reached again."""
        return Cost(min(cost.seconds for cost in costs), max(cost.peak_bytes for cost in costs))


def measure(*arguments: str | Path) -> Cost:
    """Runs Python with these arguments, in the repository's root."""
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, *map(str, arguments)]
    process = subprocess.run(command, cwd=_ROOT, capture_output=True, text=True, check=True)
    status, seconds, peak = json.loads(process.stdout)
    if status:
        raise ProcessError(process.stderr.strip().rpartition("\n")[2] or f"exit status {status}")
    return Cost(seconds, peak * _RSS_UNIT)


def measure_hexopt(source: Path, destination: Path, *options: str | Path) -> Cost:
    return measure("-m", "hexopt", "optimize", source, destination, "--target", "onnx", *options)


def memory_limit(model_bytes: int) -> float:
    """The most memory that hexopt may take to optimize a model of this size."""
    return 1.2 * model_bytes + 300 * MEGABYTE


def stored_bytes(model: Path) -> int:
    """The size of a model's file, and of the external data beside it."""
    return sum(file.stat().st_size for file in model.parent.glob(f"{model.name}*"))


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Aligned, and valid Markdown."""
    lines = [headings, *rows]
    first, *others = (max(map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *(":".rjust(width, "-") for width in others)])
    print(f"\n{title}\n")
    for label, *cells in lines:
        print(f"| {' | '.join([label.ljust(first), *map(str.rjust, cells, others)])} |", flush=True)
