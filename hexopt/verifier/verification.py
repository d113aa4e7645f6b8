"""Runs two models on the same inputs and sums up how they compare."""

import functools
import tempfile
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir

from hexopt import sim
from hexopt.base.errors import ModelError, UsageError
from hexopt.base.options import Options
from hexopt.base.progress import announce
from hexopt.graph.load import Source, describe, load
from hexopt.passes.compression import compression_of
from hexopt.verifier.agreement import BOUNDS, Agreement, is_blank, precision_of
from hexopt.verifier.divergence import Divergence, first_divergence
from hexopt.verifier.inputs import Feed, Inputs, given_feeds
from hexopt.verifier.randomness import is_random, pinned, varying_outputs
from hexopt.verifier.runner import RunError, Runner
from hexopt.verifier.sensitivity import Sensitivity
from hexopt.verifier.trials import Rejected, Trial, drawn_trials, given_trials
from hexopt.verifier.wide import grossly_wrong, may_hang_on_ties, may_overflow_float16

DEVICES = ("cpu", "cuda", "sim")


@dataclass(frozen=True)
class Verification:
    """What `verify` found. It is true if the models agree."""

    ok: bool
    differences: tuple[str, ...]
    first_divergence: Divergence | None
    relative_error: float | None  # the worst of any output in any run; None if no floats were compared
    precision: str
    bound: float  # the widest that an output was held to
    sensitivity: float | None  # of A to rounding; measured only for an output that is over the precision's bound
    device: str
    runs: tuple[str, ...]  # what each was given
    host_nodes: tuple[str, ...] | None  # the nodes of B that ran on the CPU provider; None on `cpu`
    launches: int | None  # the most in one inference; only the simulator counts them
    notes: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.ok


def verify(a: Source, b: Source, *, device: str = "cpu", inputs: Inputs | Iterable[Inputs] = ()) -> Verification:
    """Compares `b`, run on `device`, with `a`, run on ONNX Runtime's CPU provider.

    Each of `inputs` is a dictionary of arrays, an .npz or .npy file, or a folder of test data. Without any, inputs are
    drawn.
    """
    comparison = Comparison(a, b, device)
    comparison.run(given_feeds(inputs, comparison.a))
    return comparison.summary()


def check_device(device: str) -> None:
    if device not in DEVICES:
        raise UsageError(f"unknown device {device!r}; choose one of: {', '.join(DEVICES)}")


class Comparison:
    """`a` and `b` are the models as they are run, with their random numbers pinned."""

    def __init__(self, a: Source, b: Source, device: str, made_with: Options | None = None) -> None:
        """If `b` is what the optimizer has made of `a`, a half type that was not asked for excuses no error."""
        check_device(device)
        self.a, self.b = self._unpinned = load(a), load(b)
        self.runs: list[Feed] = []
        self.failed: Feed | None = None  # the first run that shows a difference
        self._sources, self._device = (a, b), device
        self._names = describe(a), "the optimized model" if made_with else describe(b)
        self._is_random = is_random(self.a)
        if self._is_random:
            self.a, self.b = self._sources = pinned(self.a), pinned(self.b)
        halves = made_with is None or made_with.precision not in ("fp32", "tf32")
        precisions = (
            precision_of(self.a, on_device=False),
            precision_of(self.b, on_device=device != "cpu", halves=halves),
        )
        self._precision = max(precisions, key=BOUNDS.__getitem__)
        self._weights = None if compression_of(self.a) else compression_of(self.b)  # that only B has rounded
        self._agreement = Agreement(BOUNDS[self._precision])
        self._wrong_outputs: list[str] = []  # in the failed run
        self._has_had_values: dict[str, bool] = {}  # of each output
        self._launches: list[int] = []
        self._host_nodes: tuple[str, ...] | None = None
        self._notes: list[str] = []

    @property
    def differences(self) -> list[str]:
        return self._agreement.differences

    def run(self, feeds: Sequence[Feed]) -> bool:
        """Draws inputs if there are no `feeds`. Returns whether the models agree."""
        with tempfile.TemporaryDirectory(prefix="hexopt-") as folder:
            announce("loading both models in ONNX Runtime")
            reference = Runner(self._sources[0], self.a, "cpu", Path(folder, "a"), self._names[0])
            candidate = Runner(self._sources[1], self.b, self._device, Path(folder, "b"), self._names[1])
            sensitivity = Sensitivity(self.a, self._precision, Path(folder, "rounded"), self._weights)
            trials = given_trials(reference, feeds) if feeds else drawn_trials(reference, self.a, self.b, self._notes)
            try:
                for trial in trials if self._have_one_interface(reference, candidate) else ():
                    self._compare(trial, reference, candidate, sensitivity)
            except Rejected as refusal:
                raise ModelError(f"{self._names[0]}: {refusal}") from refusal
            self._host_nodes = None if self._device == "cpu" else candidate.host_nodes()
            if self._is_random and self.runs:
                self._check_randomness(Path(folder))
        if self._weights and self.runs:
            self._check_apart_from_the_loss()
        return not self.differences

    def divergence(self) -> Divergence | None:
        if self.failed is None or not self._wrong_outputs:
            return None
        announce("looking for the first tensor that differs")
        return first_divergence(self.a, self.b, self._device, self.failed, self._wrong_outputs, self._differ)

    def summary(self) -> Verification:
        return Verification(
            ok=not self.differences,
            differences=tuple(self.differences),
            first_divergence=self.divergence(),
            relative_error=self._agreement.relative_error,
            precision=self._precision,
            bound=self._agreement.widest_bound,
            sensitivity=self._agreement.sensitivity,
            device=self._device,
            runs=tuple(feed.label for feed in self.runs),
            host_nodes=self._host_nodes,
            launches=max(self._launches, default=None) if self._device == "sim" else None,
            notes=tuple(dict.fromkeys((*self._notes, *self._agreement.notes, *self._blank_notes()))),
        )

    def _have_one_interface(self, reference: Runner, candidate: Runner) -> bool:
        wanted, got = reference.interface(), candidate.interface()
        changes = [f"{side} {wanted[side]} became {got[side]}" for side in got if got[side] != wanted[side]]
        self._agreement.differences += changes
        return not changes

    def _compare(self, trial: Trial, reference: Runner, candidate: Runner, sensitivity: Sensitivity) -> None:
        feed = trial.feed
        self.runs.append(feed)
        announce(f"run {len(self.runs)}")
        before = self._launches_so_far()
        try:
            got = candidate.run(feed.arrays)
        except RunError as error:
            self.differences.append(f"{feed.label}: the second model fails: {error}")
            self.failed = self.failed or feed
            return
        self._launches.append(self._launches_so_far() - before)
        loose = varying_outputs(reference, feed) if self._is_random else ()
        self._notes += [f"output {name!r} is random, and its values were not compared" for name in loose]
        wanted = {name: result for name, result in trial.wanted.items() if name not in loose}
        for name, result in wanted.items():
            self._has_had_values[name] = self._has_had_values.get(name) or not is_blank(result)
        run_rounded = sensitivity.run_on_rounded_inputs if feed.is_wide else sensitivity.run
        rounded = functools.cache(lambda: run_rounded(feed.arrays))
        if feed.is_wide:
            wanted = {name: wanted[name] for name in grossly_wrong(wanted, got, self._precision, rounded)}
            tied = may_hang_on_ties(self.a) if wanted else ()
            for name in [name for name in wanted if name in tied]:
                self._notes.append(f"{feed.label}: output {name!r} differs, but such inputs may tie what it ranks")
                del wanted[name]
            if wanted and self._precision == "fp16" and may_overflow_float16(self.a, feed, got):
                self._notes.append(f"{feed.label}: the results differ, but float16 may overflow on such inputs")
                return
        wrong = self._agreement.compare_run(feed.label, wanted, got, rounded)
        if wrong and self.failed is None:
            self.failed, self._wrong_outputs = feed, wrong

    def _blank_notes(self) -> list[str]:
        return [
            f"output {name!r} was empty or not finite in every run, which shows little; give other --inputs"
            for name, has_had_values in self._has_had_values.items()
            if not has_had_values
        ]

    def _check_randomness(self, folder: Path) -> None:
        """Pinning would hide a draw that has become a constant, or two draws that have become one."""

        def varying(model: ir.Model, name: str) -> Collection[str]:
            return varying_outputs(Runner(model, model, "cpu", folder / name), self.runs[0])

        self._notes.append("uniform and normal random numbers were pinned to one value")
        should, do = varying(self._unpinned[0], "unpinned_a"), varying(self._unpinned[1], "unpinned_b")
        self._agreement.differences += [f"output {name!r} is no longer random" for name in should if name not in do]

    def _check_apart_from_the_loss(self) -> None:
        """The allowance for compressed weights is so wide that a kernel's fault could hide in it."""
        self._notes.append(
            f"the second model has {self._weights} weights, so it is meant to lose accuracy; "
            "the sensitivity is what the first loses with its weights rounded likewise"
        )
        if self._device != "cpu":
            kernels = Comparison(self._sources[1], self._sources[1], self._device)
            kernels.run(self.runs)
            self._agreement.differences += [f"against its own run on the CPU, {each}" for each in kernels.differences]
            self.failed = self.failed or kernels.failed
            if (error := kernels._agreement.relative_error) is not None:
                self._notes.append(f"its kernels are within {error:.1e} of its own run on the CPU provider")

    def _differ(self, want: Any, got: Any) -> bool:
        agreement = Agreement(self._agreement.widest_bound)
        agreement.compare("", want, got)
        return bool(agreement.differences)

    def _launches_so_far(self) -> int:
        return sim.counters().launches if self._device == "sim" else 0
