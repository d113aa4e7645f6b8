"""The optimizer's work on one model, as a list of changes. The optimizer is deterministic, so it can be run again."""

import onnx_ir as ir

from hexopt.graph.load import load
from hexopt.request import Request
from hexopt.rewrite.observer import Observer


class _Stop(Exception):
    pass


class _Recorder(Observer):
    def __init__(self, limit: int | None) -> None:
        self.steps: list[str] = []
        self.model: ir.Model | None = None
        self._limit = limit

    def changed(self, step: str, model: ir.Model) -> None:
        self.steps.append(step)
        if len(self.steps) == self._limit:
            self.model = load(model)
            raise _Stop


class History:
    def __init__(self, original: ir.Model, request: Request) -> None:
        self._original, self._request = original, request
        recorder = _Recorder(None)
        self.result = request.run(load(original), [], recorder).model
        self.steps = recorder.steps  # the pass or rule that made each change

    def after(self, changes: int) -> ir.Model:
        if changes in (0, len(self.steps)):
            return self.result if changes else self._original
        recorder = _Recorder(changes)
        try:
            return self._request.run(load(self._original), [], recorder).model
        except _Stop:
            assert recorder.model is not None
            return recorder.model
