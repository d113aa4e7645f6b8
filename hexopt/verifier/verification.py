"""Runs two models on the same inputs and sums up how they compare."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from hexopt import sim
from hexopt.base.errors import ModelError, UsageError
from hexopt.graph.load import Source, describe, load
from hexopt.verifier.agreement import BOUNDS, Agreement, precision_of
from hexopt.verifier.inputs import ASK_FOR_INPUTS, Feed, Inputs, drawn_feeds, given_feed
from hexopt.verifier.runner import RunError, Runner
from hexopt.verifier.sensitivity import Sensitivity

DEVICES = ("cpu", "cuda", "sim")


@dataclass(frozen=True)
class Verification:
    """What `verify` found. It is true if the models agree."""

    ok: bool
    differences: tuple[str, ...]
    relative_error: float | None  # the worst of any output in any run; None if no floats were compared
    precision: str
    bound: float  # the widest that an output was held to
    sensitivity: float | None  # of A to rounding; measured only for an output that is over the precision's bound
    device: str
    host_nodes: tuple[str, ...] | None  # the nodes of B that ran on the CPU provider; None on `cpu`
    launches: int | None  # the most in one inference; only the simulator counts them

    def __bool__(self) -> bool:
        return self.ok


def verify(a: Source, b: Source, *, device: str = "cpu", inputs: Inputs | Iterable[Inputs] = ()) -> Verification:
    """Compares `b`, run on `device`, with `a`, run on ONNX Runtime's CPU provider.

    Each of `inputs` is an .npz file or a dictionary of arrays, and makes one run. Without any, inputs are drawn.
    """
    if device not in DEVICES:
        raise UsageError(f"unknown device {device!r}; choose one of: {', '.join(DEVICES)}")
    model_a, model_b = load(a), load(b)
    given = [inputs] if isinstance(inputs, str | os.PathLike | Mapping) else list(inputs)
    feeds = [given_feed(one, model_a) for one in given] or drawn_feeds(model_a)
    precisions = precision_of(model_a, on_device=False), precision_of(model_b, on_device=device != "cpu")
    precision = max(precisions, key=BOUNDS.__getitem__)
    agreement = Agreement(BOUNDS[precision])

    with tempfile.TemporaryDirectory(prefix="hexopt-") as folder:
        reference = Runner(a, model_a, "cpu", Path(folder, "a"))
        candidate = Runner(b, model_b, device, Path(folder, "b"))
        sensitivity = Sensitivity(a, precision, Path(folder, "rounded"))
        launches = []
        if _same_interface(reference, candidate, agreement):
            for feed in feeds:
                try:
                    wanted = reference.run(feed.arrays)
                except RunError as error:
                    cure = "check their types, shapes and values" if given else ASK_FOR_INPUTS
                    raise ModelError(f"{describe(a)}: rejects {feed.label} ({error}); {cure}") from error
                before = _launches_so_far(device)
                _compare_run(candidate, feed, wanted, sensitivity, agreement)
                launches.append(_launches_so_far(device) - before)
        host_nodes = None if device == "cpu" else candidate.host_nodes()

    return Verification(
        ok=not agreement.differences,
        differences=tuple(agreement.differences),
        relative_error=agreement.relative_error,
        precision=precision,
        bound=agreement.widest_bound,
        sensitivity=agreement.sensitivity,
        device=device,
        host_nodes=host_nodes,
        launches=max(launches, default=None) if device == "sim" else None,
    )


def _same_interface(reference: Runner, candidate: Runner, agreement: Agreement) -> bool:
    wanted, got = reference.interface(), candidate.interface()
    agreement.differences += [f"{side} {wanted[side]} became {got[side]}" for side in got if got[side] != wanted[side]]
    return wanted == got


def _compare_run(
    candidate: Runner, feed: Feed, wanted: Mapping[str, object], sensitivity: Sensitivity, agreement: Agreement
) -> None:
    try:
        got = candidate.run(feed.arrays)
    except RunError as error:
        agreement.differences.append(f"{feed.label}: the second model fails: {error}")
        return
    agreement.compare_run(feed.label, wanted, got, lambda: sensitivity.run(feed.arrays))


def _launches_so_far(device: str) -> int:
    return sim.counters().launches if device == "sim" else 0
