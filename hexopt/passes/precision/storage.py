"""For the target `cuda`: narrows what fused nodes load, store and multiply. Fusion itself sees only float32.

Every cast is therefore inside a kernel, and only what goes through memory or into a product is ever rounded.
"""

from collections.abc import Iterator, Mapping, Sequence

import onnx_ir as ir
from onnx_ir import DataType

from hexopt.graph import fused
from hexopt.graph.constants import constant_of
from hexopt.graph.edit import nodes_in
from hexopt.graph.wrapping import redefine, remove_unused_functions
from hexopt.passes.families import MEASURING, PRODUCTS
from hexopt.passes.precision.bodies import Halves, aliases, with_halves
from hexopt.passes.precision.dataflow import Dataflow
from hexopt.passes.precision.operators import MOVES, factors, is_product, op_of
from hexopt.passes.precision.policy import Policy, moved_into
from hexopt.passes.precision.weights import FEWEST_ELEMENTS, narrowed
from hexopt.rewrite.context import Context


class Storage:
    """Made before fusion, which keeps the names of stored values and tells which nodes went into each fused one."""

    def __init__(self, flow: Dataflow, policy: Policy | None) -> None:
        """Without a policy, only a model's own bfloat16 arithmetic is rewritten."""
        self._half = None if policy is None else policy.half
        nodes = [step.node for step in flow.steps if step.node is not None and is_product(step.node)]
        self._products = {node: DataType.BFLOAT16 for node in nodes if flow.dtype(node.inputs[0]) == DataType.BFLOAT16}
        # By the analysis, since the values of a subgraph need not declare a type.
        values = (value for node in nodes_in(flow.graph) for value in (*node.inputs, *node.outputs) if value)
        self._own_halves = {value.name for value in values if flow.dtype(value) == DataType.BFLOAT16}
        self._names: set[str | None] = set()
        if policy is not None:
            products = {node for node in nodes if policy.narrows_product(node) and not _has_cache(node)}
            self._products |= dict.fromkeys(products, policy.half)
            self._names = {value.name for value in _narrow_values(policy, products)}

    def apply(self, context: Context) -> int:
        model = context.model
        calls = [node for node in nodes_in(model.graph) if node in context.members]
        narrow = self._stored_narrow(calls, context.members)
        changed = 0
        for call in calls:
            inputs, outputs = (self._halves(side, narrow) for side in (call.inputs, call.outputs))
            products = self._halves_of_products(call, context.members[call])
            results = (value.name for node in context.members[call] for value in node.outputs)
            if any((*inputs, *products, *outputs)) or not self._own_halves.isdisjoint(results):
                redefine(model, call, with_halves(fused.body_of(call), inputs, products, outputs))
                changed += 1
        for value in narrow:
            assert self._half is not None
            if constant_of(value) is None:
                value.dtype = self._half
            else:
                context.replace(value, narrowed(value, self._half, context.editor))
        remove_unused_functions(model)
        return changed

    def _halves(self, values: Sequence[ir.Value | None], narrow: Mapping[ir.Value, None]) -> Halves:
        def half_of(value: ir.Value | None) -> DataType | None:
            if value in narrow:
                return self._half
            return DataType.BFLOAT16 if value is not None and value.name in self._own_halves else None

        return tuple(map(half_of, values))

    def _halves_of_products(self, call: ir.Node, members: Sequence[ir.Node]) -> Halves:
        halves = tuple(self._products.get(node) for node in members if op_of(node) in PRODUCTS)
        # The two products of attention share a kernel only if they have one type.
        return (None,) * len(halves) if call.op_type == "FusedAttention" and None in halves else halves

    def _stored_narrow(self, calls: Sequence[ir.Node], ours: Mapping[ir.Node, object]) -> dict[ir.Value, None]:
        """Those that may be, and whose type no other node and no caller can see."""

        def is_private(value: ir.Value) -> bool:
            is_ours = constant_of(value) is not None or value.producer() in ours
            is_seen = any(node not in ours and op_of(node) not in MEASURING for node in value.consumers())
            return is_ours and not is_seen and not value.is_graph_output()

        values = dict.fromkeys(value for call in calls for value in (*call.inputs, *call.outputs) if value)
        narrow = {value: None for value in values if value.name in self._names and is_private(value)}
        # A reshape takes no launch, unless it has to convert.
        pairs = [(call.inputs[i], call.outputs[o]) for call in calls for i, o in aliases(fused.body_of(call))]
        while uneven := {v for a, b in pairs if (a in narrow) != (b in narrow) for v in (a, b)}:
            narrow = {value: None for value in narrow if value not in uneven}
        return narrow


def _narrow_values(policy: Policy, products: set[ir.Node]) -> Iterator[ir.Value]:
    flow = policy.flow
    nodes = (step.node for step in flow.steps if step.node is not None)
    exact = [node for node in nodes if node in policy.strict or (is_product(node) and node not in products)]
    scales = (step.inputs[-1:] for step in flow.steps if step.op in ("DequantizeLinear", "QuantizeLinear"))
    barred = moved_into(exact, flow).union(*scales)
    multiplied = _only_multiplied(flow, products) - policy.unfit
    for value in dict.fromkeys(value for step in flow.steps for value in step.inputs):
        tensor = constant_of(value)
        is_worth_it = not policy.only_products and (tensor is None or tensor.size >= FEWEST_ELEMENTS)
        if value in multiplied or (is_worth_it and not policy.stays_wide(value) and value not in barred):
            yield value


def _only_multiplied(flow: Dataflow, products: set[ir.Node]) -> set[ir.Value]:
    """The values that are rounded anyway before anything is computed from them."""
    found: set[ir.Value] = set()
    needed = set(flow.graph.outputs)
    for step in reversed(flow.steps):
        if step.node is not None and step.node in products:
            found.update(factors(step.node))
            needed.update(filter(None, step.node.inputs[len(factors(step.node)) :]))
        elif step.node is not None and step.op in MOVES and step.outputs and needed.isdisjoint(step.outputs):
            found.update(step.inputs)
        else:
            needed.update(step.inputs)
    return found - needed


def _has_cache(node: ir.Node) -> bool:
    """Past keys and values are copied into the kernel as they are, and present ones must not come out rounded."""
    return node.op_type == "Attention" and (any(node.inputs[4:6]) or any(value.name for value in node.outputs[1:]))
