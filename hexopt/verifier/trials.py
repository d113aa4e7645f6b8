"""The runs that two models are compared on, each with what the first model makes of it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from hexopt.graph.shapes import name_in
from hexopt.verifier.drawing import drawn_runs
from hexopt.verifier.inputs import ASK_FOR_INPUTS, Feed
from hexopt.verifier.runner import RunError, Runner
from hexopt.verifier.wide import widened


class Rejected(Exception):
    """The reference accepts none of the inputs."""


@dataclass(frozen=True)
class Trial:
    feed: Feed
    wanted: dict[str, Any]


def given_trials(reference: Runner, feeds: Sequence[Feed]) -> Iterator[Trial]:
    for feed in feeds:
        try:
            wanted = reference.run(feed.arrays)
        except RunError as error:
            raise Rejected(f"rejects {feed.label} ({error}); check their types, shapes and values") from error
        yield Trial(feed, wanted)


def drawn_trials(reference: Runner, a: ir.Model, b: ir.Model, notes: list[str]) -> Iterator[Trial]:
    """A run is left out, with a note, if no guess at its inputs suits the reference. The wide run is last."""
    accepted, refusals = [], []
    for attempts in drawn_runs(a, _narrowed(a, b, notes)):
        try:
            yield from (trials := _first_accepted(reference, attempts))
            accepted.append(trials[-1].feed)
        except Rejected as refusal:
            refusals.append(refusal)
    if not accepted:
        raise Rejected(f"{refusals[0]}; {ASK_FOR_INPUTS}")
    notes += [f"a run was left out: the first model {refusal}" for refusal in refusals]
    if wide := widened(accepted[0], a):
        with suppress(Rejected):  # a model need not accept it
            yield from given_trials(reference, [wide])


def trial_at(reference: Runner, model: ir.Model, shapes: Mapping[str, Sequence[int]]) -> Trial:
    """One run on drawn inputs of these shapes, with full masks."""
    attempts = drawn_runs(model, {name: ir.Shape(shape) for name, shape in shapes.items()})[0]
    try:
        return _first_accepted(reference, attempts)[-1]
    except Rejected as refusal:
        raise Rejected(f"{refusal}; {ASK_FOR_INPUTS}") from refusal


def _first_accepted(reference: Runner, attempts: Iterable[tuple[Feed, Feed]]) -> list[Trial]:
    """Results that are NaN agree too easily, so the tame inputs are run beside those that give any."""
    complaints = []
    for feeds in attempts:
        trials = []
        for feed in feeds:
            try:
                trials.append(Trial(feed, reference.run(feed.arrays)))
            except RunError as error:
                complaints.append(f"rejects {feed.label} ({error})")
            if trials and not any(map(_has_nan, trials[-1].wanted.values())):
                break
        if trials:
            return trials
    raise Rejected(complaints[0])


def _has_nan(result: Any) -> bool:
    return isinstance(result, np.ndarray) and result.dtype.kind == "f" and bool(np.isnan(result).any())


def _narrowed(a: ir.Model, b: ir.Model, notes: list[str]) -> dict[str, ir.Shape]:
    """The inputs of which `b` has fixed a dimension that `a` leaves open."""
    own = {value.name: value.shape for value in a.graph.inputs}
    narrowed, fixed = {}, {}
    for value in b.graph.inputs:
        if value.name and value.shape is not None and len(own.get(value.name) or ()) == len(value.shape):
            for axis, (old, new) in enumerate(zip(own[value.name] or (), value.shape, strict=True)):
                if isinstance(new, int) and new >= 0 and not (isinstance(old, int) and old >= 0):
                    narrowed[value.name] = value.shape
                    fixed[name_in(old) or f"axis {axis} of {value.name}"] = new
    if fixed:
        notes.append(f"the second model takes only {', '.join(f'{name}={size}' for name, size in fixed.items())}")
    return narrowed
