"""For the target `onnx`: standard operators take the half type, with casts wherever they meet float32 ones."""

from collections import Counter

import onnx
import onnx_ir as ir

from hexopt.graph.constants import constant_of
from hexopt.graph.edit import Editor, subgraphs
from hexopt.passes.families import MEASURING
from hexopt.passes.precision.dataflow import formal
from hexopt.passes.precision.operators import HARMLESS, MOVES, RECURRENT, STASHING_NORMS, op_of
from hexopt.passes.precision.policy import Policy
from hexopt.passes.precision.weights import FEWEST_ELEMENTS, narrowed

_NARROWABLE = MOVES | HARMLESS | STASHING_NORMS | RECURRENT


class Retyping:
    def __init__(self, policy: Policy, editor: Editor) -> None:
        self._policy, self._flow, self._editor = policy, policy.flow, editor
        self._slots: dict[ir.Node, list[int]] = {}  # of each narrow node, the inputs that become narrow
        self._narrow: dict[ir.Value, ir.Value] = {}  # the half version of each float32 value that has one
        self._current: dict[ir.Graph | None, ir.Node] = {}  # the node that is being visited, in each enclosing graph
        self.lacking: Counter[str] = Counter()  # the products that have no such type at the model's opset

    def apply(self) -> int:
        """Returns the number of nodes that are now narrow."""
        made: set[ir.Value] = set()
        for step in self._flow.steps:
            if step.node is not None and (slots := self._narrow_slots(step.node, made)):
                self._slots[step.node] = slots
                made.update(step.outputs)
        weights = [value for value, _ in self._flow.constants()]
        for weight in filter(self._is_stored_narrow, weights):
            self._narrow[weight] = narrowed(weight, self._policy.half, self._editor)
        self._visit(self._flow.graph)
        # What only narrow nodes read now leaves a dead Cast, or a dead weight.
        self._editor.discard(list(self._narrow))
        return len(self._slots)

    def _narrow_slots(self, node: ir.Node, made: set[ir.Value]) -> list[int]:
        policy, op = self._policy, op_of(node)
        multiplies = policy.narrows_product(node) or (op in RECURRENT and node not in policy.strict)
        if not multiplies and (policy.only_products or node in policy.strict or not self._may_follow(node)):
            return []
        candidates = node.inputs[:1] if op == "Resize" else node.inputs
        slots = [at for at, value in enumerate(candidates) if self._flow.floats([value])]
        inputs, outputs = self._flow.floats(candidates), self._flow.floats(node.outputs)
        if not outputs or not policy.unfit.isdisjoint((*inputs, *outputs)):
            return []
        if not self._takes_half(node, slots):
            self.lacking.update([op] if multiplies else [])
            return []
        if multiplies:
            return slots
        is_at_hand = any(value in made or _is_large_constant(value) for value in inputs)
        return slots if is_at_hand and policy.wide.isdisjoint((*inputs, *outputs)) else []

    def _may_follow(self, node: ir.Node) -> bool:
        """Whether a node that is no product does well to take halves where it is given them."""
        op = op_of(node)
        if op in STASHING_NORMS:
            statistics = [value for value in node.outputs[1:] if value.name]
            return not statistics and (op != "GroupNormalization" or self._flow.analysis.opset >= 21)
        if op == "DequantizeLinear":
            is_weight = all(constant_of(value) is not None for value in node.inputs if value)
            readers = node.outputs[0].consumers()
            is_paired = any(reader in self._policy.strict for reader in readers)
            return is_weight and not is_paired and not node.attributes.get_int("output_dtype", 0)
        if op.startswith("Scatter") and node.attributes.get_string("reduction", "none") in ("add", "mul"):
            return False
        return op in _NARROWABLE and not any(op_of(each) == "QuantizeLinear" for each in node.successors())

    def _takes_half(self, node: ir.Node, slots: list[int]) -> bool:
        if not onnx.defs.has(node.op_type, opset := self._flow.analysis.opset):
            return False
        schema = onnx.defs.get_schema(node.op_type, opset)
        parameters = [*(formal(schema.inputs, at) for at in slots), schema.outputs[0]]
        return all(f"tensor({self._policy.half.name.lower()})" in each.types for each in parameters)

    def _is_stored_narrow(self, weight: ir.Value) -> bool:
        """If not, narrow readers get a copy of a small weight, and a Cast of a large one."""
        narrow_reads = [at in self._slots.get(node, ()) for node, at in weight.uses()]
        return all(narrow_reads) and not weight.is_graph_output()

    def _visit(self, graph: ir.Graph) -> None:
        for node in list(graph):
            self._current[graph] = node
            for body in subgraphs(node):
                self._visit(body)
            if node in self._slots:
                self._retype(node)
            elif op_of(node) in MEASURING and (x := node.inputs[0]) and x.producer() and x in self._narrow:
                node.replace_input_with(0, self._narrow[x])

    def _retype(self, node: ir.Node) -> None:
        """A narrow copy takes the node's place, and Casts give each old result."""
        inputs = [self._half_of(v) if v and at in self._slots[node] else v for at, v in enumerate(node.inputs)]
        attributes = {**node.attributes}
        if node.op_type == "Attention":
            attributes["softmax_precision"] = ir.AttrInt64("softmax_precision", int(ir.DataType.FLOAT))
        elif node.op_type in STASHING_NORMS and node.attributes.get_int("stash_type") != ir.DataType.DOUBLE:
            attributes.pop("stash_type", None)
        copy = self._editor.insert(node, node.op_type, inputs, attributes, len(node.outputs))
        copy.name, copy.doc_string, node.name = node.name, node.doc_string, copy.name
        copy.metadata_props.update(node.metadata_props)
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            if not old.name:
                new.name = ""
            elif self._flow.floats([old]):
                wide = self._editor.insert(node, "Cast", [new], {"to": int(ir.DataType.FLOAT)}).outputs[0]
                self._editor.supersede(old, wide)
                self._narrow[wide] = new
            else:
                self._editor.supersede(old, new)
        self._editor.discard(node.outputs)

    def _half_of(self, value: ir.Value) -> ir.Value:
        if value not in self._narrow:
            if constant_of(value) is not None and not _is_large_constant(value):
                self._narrow[value] = narrowed(value, self._policy.half, self._editor)
            else:
                # In the value's own graph, so that a loop does not repeat it.
                cast = self._editor.insert(self._current[value.graph], "Cast", [value], {"to": int(self._policy.half)})
                self._narrow[value] = cast.outputs[0]
        return self._narrow[value]


def _is_large_constant(value: ir.Value) -> bool:
    return (tensor := constant_of(value)) is not None and tensor.size >= FEWEST_ELEMENTS
