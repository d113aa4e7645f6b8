"""What is measured: a model before and after optimizing, one set of inputs, and the results to hold a run to."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx_ir as ir

from hexopt.base.errors import ModelError, UsageError
from hexopt.base.options import Options
from hexopt.base.progress import announce
from hexopt.ep.placement.optimizing import is_plain
from hexopt.graph import fused
from hexopt.graph.load import Source, describe, load
from hexopt.graph.save import save
from hexopt.passes.compression import compression_of
from hexopt.planner.sizes import shapes_of_a_run
from hexopt.request import Request
from hexopt.verifier.agreement import BOUNDS, Agreement, precision_of
from hexopt.verifier.inputs import Inputs, given_feeds
from hexopt.verifier.randomness import is_random, pinned, varying_outputs
from hexopt.verifier.runner import Runner, file_for_runtime
from hexopt.verifier.sensitivity import Sensitivity
from hexopt.verifier.trials import Rejected, given_trials, trial_at


class Workload:
    """`files` has the "optimized" model and, if it is known, the "original". The first is the reference."""

    def __init__(
        self,
        folder: Path,
        source: Source,
        gpu: str | None,
        *,
        original: Source | None = None,
        inputs: Inputs | Iterable[Inputs] = (),
        dim: Mapping[str, int] | None = None,
        input_shape: Mapping[str, Sequence[int]] | None = None,
        **pipeline: Any,
    ) -> None:
        """A model with no fused node is optimized for `gpu` with the `pipeline` options, and stays dynamic."""
        self.folder, self.notes = folder, list[str]()
        sizes, model = Options(dim=dim or {}, input_shape=input_shape or {}), load(source)
        feeds = given_feeds(inputs, model)
        if len(feeds) > 1:
            self.notes.append(f"only the first of the {len(feeds)} sets of inputs is used")
        self.shapes = shapes_of_a_run(model, next(iter(feeds), None), sizes, self.notes)

        sources = {"original": original, "optimized": source}
        self.was_plain = is_plain(model)
        if self.was_plain:
            request = Request.of(**pipeline).changed(gpu=gpu, samples=tuple(feed.arrays for feed in feeds))
            sources = {"original": original or source, "optimized": request.run(model, self.notes).model}
        elif flags := [f"--{name.replace('_', '-')}" for name, value in pipeline.items() if value]:
            raise UsageError(f"{describe(source)} is optimized already; give the original to use {', '.join(flags)}")
        models, self.files = self._prepare({role: each for role, each in sources.items() if each is not None})
        self.model, reference = models["optimized"], next(iter(models.values()))
        fused.check(self.model)

        announce("running the reference")
        runner = Runner(next(iter(self.files.values())), reference, "cpu", folder / "reference")
        try:
            trial = next(given_trials(runner, feeds)) if feeds else trial_at(runner, reference, self.shapes)
        except Rejected as refusal:
            raise ModelError(f"{describe(original or source)}: {refusal}") from refusal
        self.feed, loose = trial.feed, varying_outputs(runner, trial.feed) if is_random(reference) else ()
        self.notes += [f"output {name!r} is random, and its values were not compared" for name in loose]
        self._wanted = {name: result for name, result in trial.wanted.items() if name not in loose}
        self.precision = max((precision_of(each, on_device=True) for each in models.values()), key=BOUNDS.__getitem__)
        weights = None if compression_of(reference) else compression_of(self.model)
        self._sensitivity = Sensitivity(reference, self.precision, folder / "rounded", weights)

    def check(self, outputs: Mapping[str, Any]) -> Agreement:
        """By the standard of `hexopt verify`."""
        agreement, feed = Agreement(BOUNDS[self.precision]), self.feed
        if missing := [name for name in self._wanted if name not in outputs]:
            agreement.differences.append(f"there is no output {missing[0]!r}")
        else:
            agreement.compare_run(feed.label, self._wanted, outputs, lambda: self._sensitivity.run(feed.arrays))
        return agreement

    def _prepare(self, sources: Mapping[str, Source]) -> tuple[dict[str, ir.Model], dict[str, str]]:
        models = {role: load(each) for role, each in sources.items()}
        if any(map(is_random, models.values())):
            self.notes.append("uniform and normal random numbers were pinned to one value, so that results compare")
            sources = models = {role: pinned(each) for role, each in models.items()}
        files = {role: file_for_runtime(sources[role], models[role], self.folder / f"{role}.onnx") for role in models}
        return models, files

    def saved(self, model: ir.Model) -> str:
        """A file for one more model. It takes the place of the last."""
        save(model, path := self.folder / "excerpt.onnx")
        return str(path)


@contextmanager
def workload_of(source: Source, gpu: str | None, **keywords: Any) -> Iterator[Workload]:
    with tempfile.TemporaryDirectory(prefix="hexopt-") as folder:
        yield Workload(Path(folder), source, gpu, **keywords)
