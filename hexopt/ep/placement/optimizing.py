"""The optimizer's pipeline, run on the partitions of a model that has not been through it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import onnx_ir as ir

from hexopt.base.options import Options
from hexopt.ep.placement.partition import Partition
from hexopt.graph import fused
from hexopt.graph.annotations import declare_shapes
from hexopt.graph.constants import constant_of
from hexopt.graph.edit import nodes_in, reads
from hexopt.graph.load import load
from hexopt.graph.shapes import Analysis
from hexopt.passes import pipelines
from hexopt.passes.families import CONTROL_FLOW
from hexopt.passes.freezing import freeze_dimensions
from hexopt.passes.precision.pinning import matching
from hexopt.passes.strictness import nodes_that_decide_sizes
from hexopt.rewrite.rule import Rule


def is_plain(model: ir.Model) -> bool:
    return all(node.domain != fused.DOMAIN for node in nodes_in(model.graph))


def precision_of(model: ir.Model) -> str | None:
    """How the fused nodes multiply, if any do. Those without products are marked as strict under any precision."""
    products = (node for node in model.graph if node.domain == fused.DOMAIN and node.op_type in _WITH_PRODUCTS)
    used = {fused.precision_of(node) for node in products}
    return "tf32" if "tf32" in used else next(iter(used), None)


_WITH_PRODUCTS = ("FusedMatMul", "FusedConv", "FusedAttention")


class Optimizer:
    """Changes what `model` declares of its values, and nothing else of it."""

    def __init__(self, model: ir.Model, options: Options, rules: Sequence[Rule], *, is_body: bool) -> None:
        self.notes: list[str] = []
        self._model, self._rules, self._is_body = model, rules, is_body
        self._options = replace(options, dim={}, input_shape={})
        self._has_declared = False
        if is_body:
            for value in model.graph.inputs:
                _keep_only_rank(value)
        else:
            freeze_dimensions(model, options)

    def __call__(self, partition: Partition) -> ir.Model:
        options = self._options
        if self._is_piece(partition):
            is_strict = self._is_body or any(value.producer() in self._strict for value in partition.outputs)
            self._declare_what_is_proved()
            pinned = tuple(pattern for pattern in options.keep_fp32 if matching(pattern, partition.nodes))
            options = replace(options, keep_fp32=pinned, precision="fp32" if is_strict else options.precision)
        model = pipelines.run(self._cut_out(partition), options, self._rules, self.notes).model
        for position, value in enumerate(model.graph.outputs):
            if value.producer() is None:  # it was folded
                model.graph.append(copy := ir.node("Identity", [value]))
                name, value.name = value.name, f"{value.name}/constant"
                copy.outputs[0].name, copy.outputs[0].type = name, value.type
                model.graph.outputs[position] = copy.outputs[0]
        return model

    def _is_piece(self, partition: Partition) -> bool:
        return self._is_body or len(partition.nodes) < len(self._model.graph)

    @cached_property
    def _analysis(self) -> Analysis:
        return Analysis(self._model)

    @cached_property
    def _strict(self) -> set[ir.Node]:
        """The nodes whose rounding could change a shape. Bodies are out of sight, so all that reaches one could."""
        graph = self._model.graph
        strict = nodes_that_decide_sizes(graph, self._analysis)
        for node in reversed(graph):
            if any(reader in strict or reader.op_type in CONTROL_FLOW for reader in node.successors()):
                strict.update([node] if self._analysis.values(node.outputs[0]) is None else [])
        return strict

    def _declare_what_is_proved(self) -> None:
        """Inner values become inputs of partitions, and the pipeline believes what an input declares."""
        if self._has_declared:
            return
        self._has_declared = True
        graph, outputs = self._model.graph, list(self._model.graph.outputs)
        analysis = self._analysis
        for value in (value for node in graph for value in node.outputs):
            _keep_only_rank(value)
        graph.outputs.clear()
        declare_shapes(self._model, analysis, everywhere=True)
        graph.outputs.extend(outputs)

    def _cut_out(self, partition: Partition) -> ir.Model:
        """A copy that shares its weights with the whole."""
        nodes, whole = partition.nodes, self._model
        operands = dict.fromkeys(value for node in nodes for value in reads(node) if value.graph is whole.graph)
        used = {"", *(node.domain for node in nodes_in(nodes))}
        view = ir.GraphView(
            partition.inputs,
            partition.outputs,
            nodes=nodes,
            initializers=[value for value in operands if constant_of(value) is not None],
            opset_imports={domain: version for domain, version in whole.opset_imports.items() if domain in used},
            name=whole.graph.name,
        )
        model = load(ir.Model(view, ir_version=max(whole.ir_version, fused.IR_VERSION)))  # type: ignore[arg-type]
        # ONNX Runtime does not show the functions, but each fused node carries its own.
        for node in nodes_in(model.graph):
            if node.domain == fused.DOMAIN:
                function = fused.body_of(node).function
                node.overload = function.overload
                if node.op_identifier() not in model.functions:
                    model.functions[node.op_identifier()] = ir.serde.deserialize_function(function)
        return model


def _keep_only_rank(value: ir.Value) -> None:
    """ONNX Runtime repeats what the file declares, which may be stale. A run checks the rank."""
    if value.shape is not None:
        value.shape = ir.Shape([None] * len(value.shape))
