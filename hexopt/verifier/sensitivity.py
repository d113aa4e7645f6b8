"""How far a model's own results move when its inputs move by their last bit and its products' operands are rounded."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import InlinePass

from hexopt.expr.scalar import HALVES
from hexopt.graph.edit import Editor, nodes_in
from hexopt.graph.load import Source, load
from hexopt.graph.shapes import Analysis
from hexopt.passes.compression import imitate_compression
from hexopt.passes.precision.dataflow import Dataflow
from hexopt.passes.precision.operators import factors, is_product
from hexopt.passes.strictness import nodes_that_decide_sizes
from hexopt.verifier.runner import RunError, Runner

_BITS = 24  # of float32's significand
# In fp32 the last one stands for another order of summation.
_DROPPED_BITS = {"fp32": 1, "tf32": 13, "fp16": 13, "bf16": 16}


class Sensitivity:
    """Most models never need it, so nothing is loaded before the first run."""

    def __init__(self, source: Source, precision: str, scratch: Path, weights: str | None = None) -> None:
        """`scratch` is as for `Runner`. With `weights`, those are also rounded as `--weights` would round them."""
        self._source, self._scratch, self._weights = source, scratch, weights
        self._dropped_bits = _DROPPED_BITS[precision]

    def run(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs by name. There are none if the rounded model fails."""
        try:
            return self._runner.run({name: _nudged(array) for name, array in arrays.items()})
        except RunError:
            return {}

    def run_on_rounded_inputs(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """That stands for the rounding of stored tensors too, which matters the more the larger they are."""
        return self.run({name: _shortened(array, _BITS - self._dropped_bits) for name, array in arrays.items()})

    @functools.cached_property
    def _runner(self) -> Runner:
        model = InlinePass()(load(self._source)).model
        if self._weights:
            imitate_compression(model, self._weights)
        _round_operands(model, self._dropped_bits)
        return Runner(model, model, "cpu", self._scratch)


def _nudged(array: Any) -> Any:
    """Whole numbers stay, as they may be masks or counts."""
    if not isinstance(array, np.ndarray) or array.dtype.kind != "f":
        return array
    towards = np.random.default_rng(0).choice(np.array([-np.inf, np.inf], array.dtype), array.shape)
    return np.nextafter(array, towards, out=array.copy(), where=array != np.rint(array))


def _shortened(array: NDArray[Any], bits: int) -> NDArray[Any]:
    if array.dtype.kind != "f":
        return array
    fractions, exponents = np.frexp(array.astype(np.float64))
    return np.asarray(np.ldexp(np.rint(fractions * 2**bits), exponents - bits), array.dtype)


def _round_operands(model: ir.Model, dropped_bits: int) -> None:
    """What decides a size is strict in every precision, so it is left alone."""
    flow, editor = Dataflow(model.graph, Analysis(model)), Editor(model)
    strict = nodes_that_decide_sizes(model.graph, flow.analysis)
    operands = [
        (node, at, dtype)
        for node in nodes_in(model.graph)
        if is_product(node) and node not in strict
        for at, value in enumerate(factors(node))
        if (dtype := flow.dtype(value)) is not None and dtype in (ir.DataType.FLOAT, *HALVES)
    ]
    splitter = editor.constant(np.array(2**dropped_bits + 1, np.float32))
    for node, at, dtype in operands:
        node.replace_input_with(at, _rounded(node, factors(node)[at], dtype, splitter, editor))


def _rounded(reader: ir.Node, x: ir.Value, dtype: ir.DataType, splitter: ir.Value, editor: Editor) -> ir.Value:
    """By Veltkamp's splitting. Unlike a Cast it keeps float32's range, so an overflow never excuses an error."""

    def apply(op_type: str, *inputs: ir.Value, **attributes: int) -> ir.Value:
        return editor.insert(reader, op_type, inputs, attributes).outputs[0]

    wide = x if dtype == ir.DataType.FLOAT else apply("Cast", x, to=int(ir.DataType.FLOAT))
    scaled = apply("Mul", wide, splitter)
    high = apply("Sub", scaled, apply("Sub", scaled, wide))
    return high if wide is x else apply("Cast", high, to=int(dtype))
