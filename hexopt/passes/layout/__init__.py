"""Chooses for each image between fused nodes whether its channels come first or last. docs/layout.md tells how."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from hexopt.graph import fused
from hexopt.graph.constants import constant_of, lazily
from hexopt.graph.wrapping import insert_call, inverted, redefine, remove_unused_functions
from hexopt.passes.layout.freedom import is_private, near_convolutions
from hexopt.passes.layout.prices import Prices, channels_last, conversion, laid_out
from hexopt.passes.layout.search import Choice, Site, cheapest
from hexopt.rewrite.context import Context

__all__ = ["assign_layouts"]


def assign_layouts(context: Context) -> int:
    """Images are stored channels-last wherever that makes the kernels cheaper in all."""
    graph, analysis = context.model.graph, context.analysis
    if not any(node.op_type == "FusedConv" for node in graph):
        return 0
    analysis.refresh()
    values, prices, sites = near_convolutions(graph, analysis), Prices(context), {}
    for node in graph:
        operands = [value for value in dict.fromkeys(node.inputs) if value and value in values]
        results = [value for value in node.outputs if value in values and is_private(value)]
        is_known = all(value and analysis.get(value) for value in (*node.inputs, *node.outputs))
        if node.domain == fused.DOMAIN and (operands or results):
            stays: dict[Choice, float] = {(False,) * len((*operands, *results)): 0}
            sites[node] = Site(operands, results, prices.of_node(node, operands, results) if is_known else stays)
    conversions = {value: 0 if constant_of(value) else prices.of_conversion(analysis[value]) for value in values}
    rewiring = _Rewiring(context)
    for (node, site), choice in zip(sites.items(), cheapest(list(sites.values()), conversions), strict=True):
        rewiring.apply(node, [v for v, is_last in zip((*site.operands, *site.results), choice, strict=True) if is_last])
    remove_unused_functions(context.model)
    return rewiring.changes


class _Rewiring:
    """Takes the nodes in order."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._stored_last: set[ir.Value] = set()
        self._copies: dict[ir.Value, ir.Value] = {}  # in the layout that each is not stored in

    @property
    def changes(self) -> int:
        return len(self._stored_last) + len(self._copies)

    def apply(self, node: ir.Node, last: Sequence[ir.Value]) -> None:
        """The node reads or writes these values channels-last, and its others as they were."""
        analysis, operands = self._context.analysis, list(filter(None, node.inputs))
        before, after = (
            [len(analysis[v].shape) if v in last else 0 for v in side] for side in (operands, node.outputs)
        )
        redefine(self._context.model, node, laid_out(fused.body_of(node), before, after))
        for position, value in enumerate(operands):
            if (value in last) != (value in self._stored_last):
                if value not in self._copies:
                    self._copies[value] = self._converted(value, node)
                node.replace_input_with(position, self._copies[value])
        self._context.editor.discard(value for value in operands if value.is_initializer())
        for value in node.outputs:
            if value in last:
                self._stored_last.add(value)
                value.shape = _permuted(value.shape, to_last=True)

    def _converted(self, value: ir.Value, reader: ir.Node) -> ir.Value:
        editor, info, to_last = self._context.editor, self._context.analysis[value], value not in self._stored_last
        if (tensor := constant_of(value)) is not None:
            shape = [tensor.shape.numpy()[axis] for axis in channels_last(len(tensor.shape))]
            return editor.constant(lazily(lambda array: np.moveaxis(array, 1, -1), [tensor], tensor.dtype, shape))
        body, sizes = conversion(len(info.shape), self._context.analysis.opset, to_last=to_last), np.zeros(0, np.int64)
        (copy,) = insert_call(
            self._context.model, editor, reader, body, [editor.constant(sizes), value], "fp32"
        ).outputs
        copy.dtype, copy.shape = info.dtype, _permuted(value.shape, to_last=to_last)
        return copy


def _permuted(shape: ir.Shape | None, *, to_last: bool) -> ir.Shape | None:
    if shape is None:
        return None
    order = channels_last(len(shape))
    return ir.Shape([shape[axis] for axis in (order if to_last else inverted(order))])
