"""How far a model's own results move when the operands of its products are rounded, and nothing else changes."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from hexopt.expr.scalar import HALVES
from hexopt.graph.edit import Editor, nodes_in
from hexopt.graph.load import Source, load
from hexopt.graph.shapes import Analysis
from hexopt.passes.fusion.strictness import nodes_that_decide_sizes
from hexopt.passes.precision.dataflow import Dataflow
from hexopt.passes.precision.operators import factors, is_product
from hexopt.verifier.runner import RunError, Runner

_SIGNIFICANT_BITS = {"fp32": 24, "tf32": 11, "fp16": 11, "bf16": 8}


class Sensitivity:
    """Most models never need it, so nothing is loaded before the first run."""

    def __init__(self, source: Source, precision: str, scratch: Path) -> None:
        """`scratch` is as for `Runner`."""
        self._source, self._scratch = source, scratch
        self._dropped_bits = _SIGNIFICANT_BITS["fp32"] - _SIGNIFICANT_BITS[precision]

    def run(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs by name. There are none if there is nothing to round, or if the rounded model fails."""
        try:
            return {} if self._runner is None else self._runner.run(arrays)
        except RunError:
            return {}

    @functools.cached_property
    def _runner(self) -> Runner | None:
        if not self._dropped_bits:
            return None
        model = InlinePass()(load(self._source)).model
        return Runner(model, model, "cpu", self._scratch) if _round_operands(model, self._dropped_bits) else None


def _round_operands(model: ir.Model, dropped_bits: int) -> int:
    """Returns how many there are. What decides a size is strict in every precision, so it is left alone."""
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
    return len(operands)


def _rounded(reader: ir.Node, x: ir.Value, dtype: ir.DataType, splitter: ir.Value, editor: Editor) -> ir.Value:
    """By Veltkamp's splitting. Unlike a Cast it keeps float32's range, so an overflow never excuses an error."""

    def apply(op_type: str, *inputs: ir.Value, **attributes: int) -> ir.Value:
        return editor.insert(reader, op_type, inputs, attributes).outputs[0]

    wide = x if dtype == ir.DataType.FLOAT else apply("Cast", x, to=int(ir.DataType.FLOAT))
    scaled = apply("Mul", wide, splitter)
    high = apply("Sub", scaled, apply("Sub", scaled, wide))
    return high if wide is x else apply("Cast", high, to=int(dtype))
