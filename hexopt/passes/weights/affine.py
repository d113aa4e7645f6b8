"""Nodes that scale and shift by constants, and how far such a map can be moved past its neighbours."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from hexopt.expr.index import Shape, count
from hexopt.graph.constants import constant_of
from hexopt.graph.edit import is_standard
from hexopt.passes.families import RESHAPES
from hexopt.passes.weights.storage import FLOATS
from hexopt.rewrite import Builder

PASSABLE = (*RESHAPES, "Transpose", "Relu")  # by some maps; `Affine.across` decides

_MOST_ELEMENTS = 2**17  # a larger constant is hardly one number a channel, and is not worth reading to find out


@dataclass(frozen=True)
class Affine:
    """`x * scale + shift`. Both are finite, float64, of the rank of `x`, and of length 1 where they do not vary."""

    scale: np.ndarray
    shift: np.ndarray

    @property
    def scales(self) -> bool:
        return bool(np.any(self.scale != 1))

    @property
    def shifts(self) -> bool:
        return bool(self.shift.any())

    def across(self, build: Builder, node: ir.Node, *, backward: bool) -> "Affine":
        """The map that has the same effect on the other side of a node."""
        assert node.inputs[0] is not None
        shapes = build.shape(node.inputs[0]), build.shape(node.outputs[0])
        here, there = shapes[::-1] if backward else shapes
        if node.op_type in RESHAPES:
            return self._map(lambda array: _reshaped(build, array, here, there))
        if node.op_type == "Transpose":
            perm = node.attributes.get_ints("perm") or range(len(here))[::-1]
            return self._map(lambda array: array.transpose(np.argsort(perm) if backward else perm))
        build.require(not self.shifts, f"a shift cannot pass a {node.op_type}")
        if node.op_type == "Relu":
            build.require(np.all(self.scale > 0), "only a positive scale can pass a Relu")
            return self
        build.require(self.scale.size == 1, "only a single factor can pass a MatMul")
        build.require(build.dtype(node.outputs[0]) != ir.DataType.FLOAT16, "a scaled operand might leave float16")
        return self._map(lambda array: array.reshape((1,) * len(there)))

    def _map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Affine":
        return Affine(function(self.scale), function(self.shift))


def operand_of(node: ir.Node | None) -> Value | None:
    """What a node scales or shifts by constants, if that is what it does."""
    if node is None or not is_standard(node, "Add", "BatchNormalization", "Div", "Mul", "Sub"):
        return None
    variables = [value for value in node.inputs if value is None or constant_of(value) is None]
    if len(variables) != 1 or len(node.outputs) != 1:
        return None
    return variables[0] if node.op_type in ("Add", "Mul", "Sub") or variables[0] is node.inputs[0] else None


def affine_of(build: Builder, node: ir.Node) -> Affine:
    """What a node does to its `operand_of`."""
    x = operand_of(node)
    assert x is not None
    build.require(build.dtype(x) in FLOATS, f"it computes in {build.dtype(x)}")
    build.require(build.shape(x) == build.shape(node.outputs[0]), "the constant may broadcast the result")
    constants = [value for value in node.inputs if value is not None and value is not x]
    for value in constants:
        size = count(build.shape(value))
        build.require(isinstance(size, int) and 0 < size <= _MOST_ELEMENTS, "the constant is empty or large")
    arrays, rank = [build.array(value).astype(np.float64) for value in constants], len(build.shape(x))
    with np.errstate(all="ignore"):
        if node.op_type == "BatchNormalization":
            terms = [term.reshape(-1, *(1,) * (rank - 2)) for term in _normalization(build, node, arrays)]
        else:
            terms = _arithmetic(node.op_type, arrays[0], comes_first=node.inputs[0] is not x)
    build.require(all(np.isfinite(term).all() for term in terms), "a constant is not finite")
    return Affine(*(_collapsed(term.reshape((1,) * (rank - term.ndim) + term.shape)) for term in terms))


def require_inference(build: Builder, node: ir.Node) -> None:
    """That a BatchNormalization uses its stored statistics, one of each for a channel."""
    build.require(len(node.outputs) == 1 and not node.attributes.get_int("training_mode"), "it is in training mode")
    build.require(node.attributes.get_int("spatial", 1), "it has statistics for each position")
    build.require(node.inputs[0] and len(build.shape(node.inputs[0])) >= 2, "its input has no channels")


def _normalization(build: Builder, node: ir.Node, arrays: list[np.ndarray]) -> list[np.ndarray]:
    require_inference(build, node)
    gain, bias, mean, variance = arrays
    scale = gain / np.sqrt(variance + build.parameter(node.outputs[0], "epsilon"))
    return [scale, bias - mean * scale]


def _arithmetic(op_type: str, constant: np.ndarray, *, comes_first: bool) -> list[np.ndarray]:
    one, zero = np.ones(()), np.zeros(())
    if op_type in ("Mul", "Div"):
        return [constant if op_type == "Mul" else np.asarray(1 / constant), zero]
    if op_type == "Add":
        return [one, constant]
    return [np.asarray(-one), constant] if comes_first else [one, np.asarray(-constant)]


def _collapsed(array: np.ndarray) -> np.ndarray:
    for axis in range(array.ndim):
        if array.shape[axis] > 1 and np.all(array == (first := array.take([0], axis))):
            array = first
    return array


def _reshaped(build: Builder, array: np.ndarray, here: Shape, there: Shape) -> np.ndarray:
    """An array that broadcasts against one shape, for the same elements in another.

    The axes along which it varies must lie in a run of fixed sizes that the reshape turns into another such run.
    """
    varying = [axis for axis, extent in enumerate(array.shape) if extent > 1]
    if not varying:
        return array.reshape((1,) * len(there))
    cuts = [(a, b) for a, b in product(range(len(here) + 1), range(len(there) + 1)) if _same_tail(here, a, there, b)]
    starts, stops = [cut for cut in cuts if cut[0] <= varying[0]], [cut for cut in cuts if cut[0] > varying[-1]]
    build.require(starts, "the reshape is not proved to keep the channels apart")
    (start, new_start), (stop, new_stop) = max(starts), min(stops)
    run, new_run = _fixed(build, here[start:stop]), _fixed(build, there[new_start:new_stop])
    build.require(0 < np.prod(run) == np.prod(new_run) <= _MOST_ELEMENTS, "the reshape mixes the channels")
    spread = np.broadcast_to(array.reshape(array.shape[start:stop]), run)
    return _collapsed(spread.reshape((1,) * new_start + new_run + (1,) * (len(there) - new_stop)))


def _same_tail(here: Shape, a: int, there: Shape, b: int) -> bool:
    return (a, b) == (0, 0) or count(here[a:]) == count(there[b:])


def _fixed(build: Builder, shape: Shape) -> tuple[int, ...]:
    sizes = tuple(size for size in shape if isinstance(size, int))
    build.require(len(sizes) == len(shape), "the reshape mixes the channels with a size that is not fixed")
    return sizes
