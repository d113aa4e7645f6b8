"""Finds where two models part: the first tensor, of those that both have, whose values differ."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from hexopt.base.errors import HexoptError
from hexopt.graph.edit import label, reads
from hexopt.verifier.inputs import Feed
from hexopt.verifier.runner import RunError, tensors_of


@dataclass(frozen=True)
class Divergence:
    tensor: str
    node: str  # that computes it in the second model
    operator: str


def first_divergence(
    a: ir.Model, b: ir.Model, device: str, feed: Feed, outputs: Collection[str], differ: Callable[[Any, Any], bool]
) -> Divergence | None:
    """Walks back from the `outputs` that differ, so that a tensor is not blamed unless it leads to one of them."""
    theirs = {value.name for node in a.graph for value in node.outputs}
    common = {value.name: value for node in b.graph for value in node.outputs if value.name and value.name in theirs}
    try:
        wanted, got = tensors_of(a, common, "cpu", feed.arrays), tensors_of(b, common, device, feed.arrays)
    except (HexoptError, RunError):
        return None
    compared = {common[name]: place for place, name in enumerate(common) if name in wanted and name in got}

    def earliest_wrong(values: Iterable[ir.Value]) -> ir.Value | None:
        in_order = sorted(values, key=compared.__getitem__)
        return next((each for each in in_order if differ(*_alike(wanted[each.name or ""], got[each.name or ""]))), None)

    wrong = [common[name] for name in outputs if common.get(name) in compared]
    found = min(wrong, key=compared.__getitem__, default=None)
    while found and (earlier := earliest_wrong(_sources(found, compared))):
        found = earlier
    node = found and found.producer()
    return Divergence(found.name or "", label(node), node.op_type) if found and node else None


def _sources(value: ir.Value, among: Mapping[ir.Value, int]) -> set[ir.Value]:
    """The nearest values `among` those that it is computed from."""
    seen, pending = set[ir.Value](), [value]
    while pending:
        node = pending.pop().producer()
        new = set(reads(node) if node else ()) - seen
        seen |= new
        pending += [each for each in new if each not in among]
    return {each for each in seen if each in among}


def _alike(want: Any, got: Any) -> tuple[Any, Any]:
    """A tensor keeps its name when it is stored in another layout or type. Its sorted values are then compared."""
    if not isinstance(want, np.ndarray) or not isinstance(got, np.ndarray):
        return want, got
    if want.shape != got.shape and want.size == got.size:
        return np.sort(want, axis=None), np.sort(got, axis=None)
    return want, got
