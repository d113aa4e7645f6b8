"""The float models of the zoo in half precision: each must be right, half the size, and take no more launches."""

import argparse
import functools
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from hexopt import optimize, plan, sim
from hexopt.base.wording import first_few
from hexopt.graph.load import load
from hexopt.verifier.agreement import BOUNDS, Agreement
from hexopt.verifier.runner import Runner
from hexopt.verifier.sensitivity import Sensitivity
from models.check import RECORD
from models.decoding import MOST_READ, bytes_read, bytes_stored
from models.simulation import conflict_faults
from models.synthetic.builder import Arrays
from models.zoo import ZOO, Entry, RecipeError

DEVICES = ("cpu", "sim")
MOST_SIZE = 0.52
# Piper's text encoder decides how long its output is, so those weights stay float32.
_MOST_SIZES = {"piper": 0.75}
_ROW = "{:16} {:12} {:7} {:>7} {:>9} {:>8} {:>10} {:>8}  {}"


@dataclass(frozen=True)
class Case:
    name: str
    precision: str = "fp16"
    target: str = "cuda"
    quick: Sequence[str] = ()  # the devices that there is time for in every CI run


CASES = (
    Case("minilm", quick=DEVICES),
    Case("minilm", "bf16", quick=DEVICES),
    Case("minilm", "bf16-matmul"),
    Case("minilm", target="onnx", quick=DEVICES),
    Case("resnet50_ts", quick=DEVICES),
    Case("resnet50_ts", "bf16"),
    Case("resnet50_ts", target="onnx"),
    Case("smollm2_kv_dyn", quick=DEVICES),
    Case("smollm2_kv_dyn", target="onnx"),
    Case("piper", quick=["cpu"]),
    Case("piper", "bf16"),
    Case("piper", target="onnx"),
    *map(Case, ("bert_ts", "vit_dyn", "resnet50_bn_dyn", "whisper_enc_dyn")),
)


def feeds_of(entry: Entry) -> dict[str, Arrays]:
    """The usual inputs; for a model with a mask, also a batch with a full row, a padded one and an empty one."""
    feeds = entry.feeds()
    if "attention_mask" not in feeds["usual"]:
        return {"usual": feeds["usual"]}
    mask = np.copy(feeds["other"]["attention_mask"])
    mask[-1] = 0
    return {"usual": feeds["usual"], "masked": {**feeds["other"], "attention_mask": mask}}


class Trial:
    def __init__(self, case: Case, scratch: Path) -> None:
        self._case, self._scratch, self._original = case, scratch, ZOO[case.name].path()
        self._narrow, self._feeds = scratch / "narrow.onnx", feeds_of(ZOO[case.name])
        self._bound = case.precision.removesuffix("-matmul")
        self.size = 0.0
        self.launches: int | None = None
        self.agreements: dict[str, Agreement] = {}  # by device

    def faults(self, devices: Sequence[str]) -> Iterator[str]:
        case = self._case
        optimize(self._original, self._narrow, precision=case.precision, target=case.target)
        onnx.checker.check_model(self._narrow, full_check=True)
        self.size = self._narrow.stat().st_size / self._original.stat().st_size
        if case.precision != "bf16-matmul" and self.size > _MOST_SIZES.get(case.name, MOST_SIZE):
            yield f"the file is {self.size:.1%} of the original"
        reference = Runner(self._original, load(self._original), "cpu", self._scratch / "original")
        sensitivity = Sensitivity(self._original, self._bound, self._scratch / "rounded")
        wanted = {label: reference.run(feed) for label, feed in self._feeds.items()}
        for device in devices if case.target == "cuda" else ("cpu",):
            yield from self._faults_on(device, wanted, sensitivity)
        if self.launches is not None and self.launches > (before := self._launches_in_tf32()):
            yield f"launches rose from {before} to {self.launches}"

    def _faults_on(self, device: str, wanted: dict[str, Arrays], sensitivity: Sensitivity) -> Iterator[str]:
        runner = Runner(self._narrow, load(self._narrow), device, self._scratch / device)
        agreement = self.agreements[device] = Agreement(BOUNDS[self._bound])
        for label, feed in self._feeds.items():
            with sim.recording() as launches:
                got = runner.run(feed)
            agreement.compare_run(f"{label} inputs", wanted[label], got, functools.partial(sensitivity.run, feed))
            yield from (f"{label} inputs: {fault}" for fault in conflict_faults(launches))
            if (device, label) == ("sim", "usual"):
                self.launches = len(launches)
                yield from self._faults_of_a_step(launches, feed) if ZOO[self._case.name].has_cache else ()
        yield from (f"on {device}, {difference}" for difference in first_few(agreement.differences))
        if device == "sim" and (host_nodes := runner.host_nodes()):
            yield f"ran on the CPU provider: {', '.join(first_few(host_nodes))}"

    def _faults_of_a_step(self, launches: Sequence[sim.Launch], feed: Arrays) -> Iterator[str]:
        if (ratio := bytes_read(launches) / bytes_stored(load(self._narrow), feed)) > MOST_READ:
            yield f"a step reads {ratio:.2f} times the size of the weights and the cache"

    def _launches_in_tf32(self) -> int:
        recorded = json.loads(RECORD.read_text())[self._case.name].get("sim", {}).get("launches")
        return int(recorded or plan(self._original, inputs=self._feeds["usual"]).launches)


def check(case: Case, devices: Sequence[str] = DEVICES) -> bool:
    """Prints a row, and any faults."""
    with tempfile.TemporaryDirectory(prefix="hexopt-") as scratch:
        trial = Trial(case, Path(scratch))
        faults = list(trial.faults(devices))
    errors = [f"{each.relative_error:.1e}" if (each := trial.agreements.get(on)) else "" for on in DEVICES]
    bound = max(each.widest_bound for each in trial.agreements.values())
    figures = f"{trial.size:.1%}", trial.launches or "", *errors, f"{bound:.1e}"
    row = _ROW.format(case.name, case.precision, case.target, *figures, "FAILED" if faults else "passed")
    print(row, *faults, sep="\n    ", flush=True)
    return not faults


def main() -> int:
    names = dict.fromkeys(case.name for case in CASES)
    parser = argparse.ArgumentParser(prog="python -m models.precision", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--quick", action="store_true", help="leave out the cases that CI leaves out")
    arguments = parser.parse_args()
    cases = [case for case in CASES if case.name in arguments.only and (case.quick or not arguments.quick)]
    print(_ROW.format("model", "precision", "target", "size", "launches", "on CPU", "simulated", "bound", "").rstrip())
    try:
        passed = [check(case, case.quick if arguments.quick else DEVICES) for case in cases]
    except RecipeError as error:
        sys.exit(str(error))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
