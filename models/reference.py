"""What a model computes on ONNX Runtime's CPU provider, to hold its optimized versions to."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hexopt.graph.load import load
from hexopt.verifier.agreement import BOUNDS, Agreement
from hexopt.verifier.runner import Runner
from models.synthetic.builder import Arrays

# The last bit of a float can flip the rounding of an int8 value, so two correct int8 models differ by whole percents.
QUANTIZED_BOUND = 5e-2
# So that this allowance is not spent on accuracy, the float model may be only this many times as far off as before.
QUANTIZED_SLACK = 1.2


@dataclass(frozen=True)
class _Behaviour:
    interface: dict[str, list[str]]
    outputs: dict[str, Arrays]  # by the name of the feed

    def agreement(self, other: "_Behaviour", bound: float) -> Agreement:
        agreement = Agreement(bound)
        if self.interface != other.interface:
            agreement.differences.append(f"the interface {self.interface} became {other.interface}")
            return agreement
        for size, outputs in self.outputs.items():
            for name, wanted in outputs.items():
                agreement.compare(f"{size} size: output {name!r}", wanted, other.outputs[size][name])
        return agreement


class Reference:
    def __init__(self, path: Path, feeds: Mapping[str, Arrays], unquantized: Path | None = None) -> None:
        """An int8 model comes with `unquantized`, the float model that it approximates."""
        self.path, self._feeds = path, feeds
        self._original = self._run(path)
        self._unquantized = self._run(unquantized) if unquantized else None

    def compare(self, optimized: Path) -> Agreement:
        behaviour = self._run(optimized)
        if self._unquantized is None:
            return self._original.agreement(behaviour, BOUNDS["fp32"])
        agreement = self._original.agreement(behaviour, QUANTIZED_BOUND)
        loss = self._unquantized.agreement(self._original, QUANTIZED_BOUND).relative_error or 0.0
        differences = self._unquantized.agreement(behaviour, QUANTIZED_SLACK * loss).differences
        agreement.differences += [f"against the float model, {difference}" for difference in differences]
        return agreement

    def _run(self, path: Path) -> _Behaviour:
        with tempfile.TemporaryDirectory(prefix="hexopt-") as scratch:
            runner = Runner(path, load(path), "cpu", Path(scratch, "model"))
            return _Behaviour(runner.interface(), {size: runner.run(feed) for size, feed in self._feeds.items()})
