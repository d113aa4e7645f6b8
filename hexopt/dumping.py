"""Copies of the graph from the middle of the pipeline."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import onnx_ir as ir

from hexopt.base.options import check_choice
from hexopt.graph.load import load
from hexopt.passes import pipelines
from hexopt.rewrite.observer import Observer
from hexopt.rewrite.rule import Rule


class Dumps(Observer):
    """A step runs in many rounds. Its dump is from the last in which it changed anything, or else from the first."""

    def __init__(self, steps: Sequence[str], user_rules: Sequence[Rule]) -> None:
        for step in steps:
            check_choice("pass or rule", step, [pipelines.PREPARATION, *pipelines.steps_by_name(user_rules)])
        self._due = set(steps)
        self._models: dict[str, ir.Model | None] = dict.fromkeys(steps)

    def changed(self, step: str, model: ir.Model) -> None:
        if step in self._models:
            self._due.add(step)

    def finished(self, steps: Collection[str], model: ir.Model) -> None:
        for step in self._due.intersection(steps):
            self._models[step] = load(model)
            self._due.remove(step)

    def beside(self, path: Path, notes: list[str]) -> dict[Path, ir.Model]:
        """What to write where."""
        files = {}
        for step, model in self._models.items():
            if model is None:
                notes.append(f"{step} does not run with these options, so there is no dump of it")
            else:
                files[path.with_stem(f"{path.stem}.after-{re.sub(r'[^A-Za-z0-9_]', '_', step)}")] = model
        return files
