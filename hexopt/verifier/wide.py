"""The wide run: floats far larger than a standard normal's, which pass thresholds such as that of a Clip at 6.

A model need not be sound on them, so only a gross error counts, and only in an output that the reference keeps
finite and well-conditioned.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from hexopt.base.errors import HexoptError
from hexopt.graph.edit import nodes_in, reads
from hexopt.graph.load import load
from hexopt.verifier.agreement import BOUNDS, Agreement
from hexopt.verifier.inputs import Feed, required_inputs
from hexopt.verifier.roles import Role, roles_of
from hexopt.verifier.runner import RunError, tensors_of

_LARGEST = 33.3  # its Exp fits float32, and it has bits for a half type to round off
_MOST_SETTINGS = 8  # so short a vector beside larger inputs may hold rates, or the scales of a Resize
_LEAST_BOUND = 1e-2  # the CPU provider's own approximations are coarse in their tails
_SENSITIVITY_FACTOR = 10
_SATURATING = frozenset(("Erf", "Sigmoid", "Softmax", "Tanh"))
_RANKING = frozenset(("ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "TopK"))


def widened(feed: Feed, model: ir.Model) -> Feed | None:
    """A drawn feed with its data scaled up, if any of that is floats."""
    longest, wide = max((array.size for array in feed.arrays.values()), default=0), {}
    for value, role in roles_of(required_inputs(model)).items():
        array = feed.arrays[name := value.name or ""]
        is_setting = array.ndim <= 1 and array.size <= _MOST_SETTINGS < longest
        if role == Role.DATA and _holds_floats(array) and array.any() and not is_setting:
            wide[name] = np.asarray(array / abs(array).max() * _LARGEST, array.dtype)
    return Feed(f"{feed.label}, scaled up", feed.arrays | wide, is_wide=True) if wide else None


def grossly_wrong(
    wanted: Mapping[str, Any], got: Mapping[str, Any], precision: str, rounded: Callable[[], Mapping[str, Any]]
) -> list[str]:
    """`rounded` is the reference's run with its inputs and operands rounded to that precision."""
    bound, wrong = max(BOUNDS[precision], _LEAST_BOUND), []
    for name, want in wanted.items():
        if not _is_finite(want) or (error := _distance(want, got[name])) <= bound or name not in rounded():
            continue
        if (own := _distance(want, rounded()[name])) <= bound and error > _SENSITIVITY_FACTOR * own:
            wrong.append(name)
    return wrong


def may_overflow_float16(reference: ir.Model, feed: Feed, got: Mapping[str, Any]) -> bool:
    """An overflow need not show in the outputs, as a later Tanh or Relu can make a finite number of it."""
    if not all(map(_is_finite, got.values())):
        return True
    names = {value.name for node in reference.graph for value in node.outputs if value.name}
    try:
        tensors = tensors_of(reference, names, "cpu", feed.arrays).values()
    except (HexoptError, RunError):
        return True
    return any(np.any(abs(each) > np.finfo(np.float16).max) for each in tensors if _holds_floats(each))


def may_hang_on_ties(reference: ir.Model) -> set[str | None]:
    """The outputs that depend on the order of a saturating operator's results.

    Large operands bring many of those to within a bit of the limit, where each implementation orders them in its own
    way. The sensitivity misses that, since they no longer move with the operands.
    """
    graph, saturated, ranked = InlinePass()(load(reference)).model.graph, set[ir.Value](), set[ir.Value]()
    for node in graph:
        operators, operands = {each.op_type for each in nodes_in([node])}, reads(node)
        if not ranked.isdisjoint(operands):
            ranked.update(node.outputs)
        elif operators & _SATURATING or not saturated.isdisjoint(operands):
            saturated.update(node.outputs)
            if operators & _RANKING:
                ranked.update(node.outputs[1:] if node.op_type == "TopK" else node.outputs)
    return {value.name for value in graph.outputs if value in ranked}


def _distance(want: Any, got: Any) -> float:
    """The relative error of floats, or the share of other values that differ. Other shapes are infinitely far."""
    agreement = Agreement(bound=math.inf, flip_bound=1)
    agreement.compare("", want, got)
    return math.inf if agreement.differences else max(agreement.relative_error or 0.0, agreement.flipped)


def _holds_floats(result: Any) -> bool:
    return isinstance(result, np.ndarray) and result.dtype.kind == "f"


def _is_finite(result: Any) -> bool:
    if isinstance(result, list):
        return all(map(_is_finite, result))
    return not _holds_floats(result) or bool(np.isfinite(result).all())
