"""What it means for two results to agree."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from hexopt.graph.edit import nodes_in
from hexopt.graph.fused import DOMAIN
from hexopt.passes.compression import holds_narrowed_scales
from hexopt.passes.families import PRODUCTS
from hexopt.passes.precision.operators import RECURRENT

# The largest relative error of an output that counts as agreement, in rising order.
BOUNDS = {"fp32": 1e-4, "tf32": 5e-3, "fp16": 1e-2, "bf16": 5e-2}
# A sensitive model may be this many times as far off as rounding the operands of its products takes it,
SENSITIVITY_FACTOR = 3
# but never so far that a result of all zeros would nearly pass.
_WIDEST_BOUND = 0.5
# Masked scores are filled with -10,000 or less. That is told from data by its distance from all other values.
_HIGHEST_FILL = -9e3
_FILL_GAP = 100

_HALF_TYPES = {ir.DataType.FLOAT16: "fp16", ir.DataType.BFLOAT16: "bf16"}
_MULTIPLYING = (*PRODUCTS, *RECURRENT)  # as many a contrib operator is too


def precision_of(model: ir.Model, *, on_device: bool, halves: bool = True) -> str:
    """The coarsest precision that `model` computes in. TF32 takes effect only on a device."""
    found = {"fp32", *(_HALF_TYPES[dtype] for dtype in _types(model) if halves and dtype in _HALF_TYPES)}
    if on_device and _uses_tf32(model):
        found.add("tf32")
    return max(found, key=BOUNDS.__getitem__)


def _uses_tf32(model: ir.Model) -> bool:
    """The provider optimizes a plain model itself, and TF32 is its default."""
    if fused := [node for node in nodes_in(model.graph) if node.domain == DOMAIN]:
        return any(node.attributes.get_string("precision") == "tf32" for node in fused)
    return any(node.op_type in _MULTIPLYING or node.domain == "com.microsoft" for node in all_nodes(model))


def all_nodes(model: ir.Model) -> list[ir.Node]:
    """With those of its subgraphs and functions."""
    return [node for graph in (model.graph, *model.functions.values()) for node in nodes_in(graph)]


def _types(model: ir.Model) -> Iterator[ir.DataType | None]:
    yield from (value.dtype for value in (*model.graph.inputs, *model.graph.outputs))
    for graph in model.graphs():
        halves = (value for value in graph.initializers.values() if value.dtype in _HALF_TYPES)
        yield from (value.dtype for value in halves if not holds_narrowed_scales(value))
    for node in all_nodes(model):
        if node.op_type == "Cast" and (to := node.attributes.get("to")) is not None and not to.is_ref():
            yield ir.DataType(to.as_int())


def is_blank(result: Any) -> bool:
    """Whether this is an array without one finite number."""
    return isinstance(result, np.ndarray) and not (
        np.isfinite(result).any() if result.dtype.kind == "f" else result.size
    )


@dataclass
class Agreement:
    """The running result of comparing outputs with their references."""

    bound: float
    relative_error: float | None = None
    differences: list[str] = field(default_factory=list)
    sensitivity: float | None = None  # the reference's own error under rounding, at its worst where that was asked
    flip_bound: float = 0.0  # the share of an output's integers or booleans that may differ
    flipped: float = 0.0  # the largest share that did
    notes: list[str] = field(default_factory=list)

    @property
    def widest_bound(self) -> float:
        """That any output was held to."""
        return self._bound_at(self.sensitivity or 0.0)

    def compare_run(
        self, label: str, wanted: Mapping[str, Any], got: Mapping[str, Any], rounded: Callable[[], Mapping[str, Any]]
    ) -> list[str]:
        """Returns the outputs that differ. `rounded` runs the reference under rounding, for one over the bound."""
        rounded, wrong = functools.cache(rounded), []
        for name, want in wanted.items():
            output = Agreement(self.bound)
            output.compare(where := f"{label}: output {name!r}", want, got[name])
            may_be_ties = output.flipped and self.bound > BOUNDS["fp32"]  # as in an ArgMax
            if (may_be_ties or (output.relative_error or 0.0) > self.bound) and name in rounded():
                (own := Agreement(self.bound)).compare(where, want, rounded()[name])
                if own.relative_error is not None:
                    self.sensitivity = max(own.relative_error, self.sensitivity or 0.0)
                output = Agreement(self._bound_at(own.relative_error or 0.0), flip_bound=_allowance(own.flipped))
                output.compare(where, want, got[name])
                if may_be_ties:
                    self.notes.append(
                        f"{where}: {output.flipped:.1%} of its values differ, "
                        f"and rounding the first model changes {own.flipped:.1%}"
                    )
            self.differences += output.differences
            wrong += [name] if output.differences else []
            if output.relative_error is not None:
                self.relative_error = max(output.relative_error, self.relative_error or 0.0)
        return wrong

    def _bound_at(self, sensitivity: float) -> float:
        return max(self.bound, _allowance(sensitivity))

    def compare(self, label: str, want: Any, got: Any) -> None:
        if type(want) is not type(got):
            self.differences.append(f"{label}: {type(want).__name__} became {type(got).__name__}")
        elif isinstance(want, list | dict):
            self._compare_items(label, want, got)
        elif want is not None:
            self._compare_arrays(label, np.asarray(want), np.asarray(got))

    def _compare_items(self, label: str, want: list[Any] | dict[Any, Any], got: Any) -> None:
        if len(want) != len(got):
            self.differences.append(f"{label}: {len(want)} items became {len(got)}")
        elif isinstance(want, dict):
            self.compare(f"{label} (keys)", sorted(want), sorted(got))
            self.compare(label, *(np.array([items[key] for key in sorted(items)]) for items in (want, got)))
        else:
            for index, pair in enumerate(zip(want, got, strict=True)):
                self.compare(f"{label}[{index}]", *pair)

    def _compare_arrays(self, label: str, want: NDArray[Any], got: NDArray[Any]) -> None:
        if want.shape != got.shape:
            self.differences.append(f"{label}: shape {want.shape} became {got.shape}")
        elif want.dtype.kind in "biuOSU":
            share = np.count_nonzero(want != got) / (want.size or 1)
            self.flipped = max(share, self.flipped)
            if share > self.flip_bound:
                self._require_equal(label, want, got, want != got)
        else:
            want, got = want.astype(np.float64), got.astype(np.float64)
            finite = np.isfinite(want) & np.isfinite(got)
            self._require_equal(label, want, got, ~finite & (want != got) & ~(np.isnan(want) & np.isnan(got)))
            want, got = want[finite], got[finite]
            error = max(relative_error(want[part], got[part]) for part in _apart_from_fills(want))
            self.relative_error = max(error, self.relative_error or 0.0)
            if error > self.bound:
                self.differences.append(f"{label}: relative error {error:.1e} is over {self.bound:.1e}")

    def _require_equal(self, label: str, want: NDArray[Any], got: NDArray[Any], unequal: NDArray[np.bool_]) -> None:
        if np.any(unequal):
            first = tuple(np.argwhere(unequal)[0].tolist())
            self.differences.append(
                f"{label}: {np.sum(unequal)} of {want.size} values differ; "
                f"at {list(first)}, {want.item(first)!r} became {got.item(first)!r}"
            )


def _allowance(sensitivity: float) -> float:
    return min(SENSITIVITY_FACTOR * sensitivity, _WIDEST_BOUND)


def _apart_from_fills(values: NDArray[np.float64]) -> list[NDArray[np.bool_] | slice]:
    """In one norm with a mask's fill values, any error in the other values would vanish."""
    fills = values <= _HIGHEST_FILL
    if fills.any() and -values[fills].max() / _FILL_GAP > np.abs(values[~fills]).max(initial=0):
        return [fills, ~fills]
    return [slice(None)]


def relative_error(want: NDArray[np.float64], got: NDArray[np.float64]) -> float:
    """‖got - want‖ / ‖want‖ over finite numbers, or the absolute error where the reference is all zeros."""
    # hypot neither overflows nor underflows, as a sum of squares would.
    distance, size = np.hypot.reduce(got - want, axis=None), np.hypot.reduce(want, axis=None)
    return float(np.nan_to_num(abs(distance / (size or 1.0)), nan=np.finfo(np.float64).max))
