"""Times models against each other on ONNX Runtime's CPU provider, on a machine whose speed drifts."""

import random
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import onnxruntime as ort

from models.synthetic.builder import Arrays

_ERRORS_ONLY = 3
_SHORTEST_TURN = 0.05  # seconds

Inference = Callable[[], object]


def prepare(model: Path, feed: Arrays) -> Inference:
    """A warm session with ONNX Runtime's default rewrites, and one thread, so that no idle pool spins beside it."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = _ERRORS_ONLY
    inference = partial(ort.InferenceSession(model, options, ["CPUExecutionProvider"]).run, None, feed)
    inference()
    return inference


def time_ratios(baseline: Inference, others: Mapping[str, Inference], rounds: int) -> dict[str, float]:
    """Each takes one turn a round, in a shuffled order. A result is the median ratio to the baseline's turn."""
    times: dict[Inference, list[float]] = {inference: [] for inference in (baseline, *others.values())}
    shuffler = random.Random(0)
    for _ in range(rounds):
        for inference in shuffler.sample(list(times), len(times)):
            times[inference].append(_turn(inference))
    return {
        name: statistics.median(own / base for own, base in zip(times[inference], times[baseline], strict=True))
        for name, inference in others.items()
    }


def _turn(inference: Inference) -> float:
    """The CPU time of the quickest of a few runs."""
    times: list[float] = []
    while sum(times) < _SHORTEST_TURN:
        start = time.process_time()
        inference()
        times.append(time.process_time() - start)
    return min(times)
