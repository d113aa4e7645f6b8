"""A decode step of SmolLM2 with narrow or compressed weights: what it reads on the simulator, and what it loses."""

import argparse
import functools
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hexopt import optimize, sim
from hexopt.base.wording import first_few
from hexopt.graph.load import load
from hexopt.verifier.agreement import BOUNDS, Agreement
from hexopt.verifier.runner import Runner
from hexopt.verifier.sensitivity import Sensitivity
from models.decoding import MOST_READ, bytes_read, bytes_stored
from models.loss import Predictions, passages
from models.synthetic.builder import Arrays
from models.zoo import ZOO

DECODER = ZOO["smollm2_kv_dyn"]

_TOKENS = 96
_ROW = "{:28} {:>12} {:>12} {:>6} {:>8} {:>8} {:>8}  {}"


@dataclass(frozen=True)
class Mode:
    weights: str | None
    precision: str
    most_size: float  # of the original file's. A second copy of the tied embedding would add a fifth.
    most_divergence: float  # on a short passage, whose text changes with Python's version

    @property
    def label(self) -> str:
        return f"{self.weights} weights, {self.precision}" if self.weights else self.precision


# Between them they have each core of the GEMV.
MODES = (Mode(None, "fp16", 0.52, 1e-3), Mode("int8", "tf32", 0.27, 2e-2), Mode("int4", "fp16", 0.17, 0.5))


def _cpu_runner(path: Path, scratch: Path) -> Runner:
    return Runner(path, load(path), "cpu", scratch)


def _check(mode: Mode, feed: Arrays, predictions: Predictions, folder: Path) -> bool:
    path = folder / "optimized.onnx"
    optimize(DECODER.path(), path, weights=mode.weights, precision=mode.precision)

    device = Runner(path, model := load(path), "sim", folder / "device")
    with sim.recording() as launches:
        outputs = device.run(feed)
    read, stored = bytes_read(launches), bytes_stored(model, feed)

    # The kernels are held to the file's own functions, and those to the original.
    functions, agreement = _cpu_runner(path, folder / "functions"), Agreement(BOUNDS[mode.precision])
    rounded = functools.partial(Sensitivity(path, mode.precision, folder / "rounded").run, feed)
    agreement.compare_run("on the simulator", functions.run(feed), outputs, rounded)
    divergence = predictions.loss_of(functions.run).divergence

    def faults() -> Iterator[str]:
        if read > MOST_READ * stored:
            yield f"a step may read only {MOST_READ} times what is stored"
        if (size := path.stat().st_size / DECODER.path().stat().st_size) > mode.most_size:
            yield f"the file has {size:.1%} of the original's size, and may have {mode.most_size:.0%}"
        if len(launches) > (DECODER.most_launches or 0):
            yield f"a step may take only {DECODER.most_launches} launches"
        if not divergence <= mode.most_divergence:
            yield f"the KL divergence may be only {mode.most_divergence}"
        yield from (f"ran on the CPU provider: {name}" for name in first_few(device.host_nodes()))
        yield from first_few(agreement.differences)

    found = list(faults())
    figures = f"{stored:,}", f"{read:,}", f"{read / stored:.3f}", len(launches), f"{agreement.relative_error:.1e}"
    row = _ROW.format(mode.label, *figures, f"{divergence:.1e}", "FAILED" if found else "passed")
    print(row, *found, sep="\n    ", flush=True)
    return not found


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m models.compression", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out fp16, which models.precision also holds")
    modes = [mode for mode in MODES if mode.weights] if parser.parse_args().quick else MODES
    feed = DECODER.feeds()["usual"]
    with tempfile.TemporaryDirectory(prefix="hexopt-") as scratch:
        predictions = Predictions(_cpu_runner(DECODER.path(), Path(scratch, "original")).run, passages(1, _TOKENS))
        print(_ROW.format("mode", "stored", "read", "ratio", "launches", "error", "KL", "").rstrip())
        passed = [_check(mode, feed, predictions, Path(scratch)) for mode in modes]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
