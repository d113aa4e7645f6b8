"""What each node of a graph is to fusion: size arithmetic, a member of some kind, or a node for another provider."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from hexopt.expr.facts import Guesses, ShapeError
from hexopt.expr.scalar import NIBBLES, TYPES
from hexopt.expr.size import Symbolic
from hexopt.graph import fused
from hexopt.graph.constants import constant_of, contents_key, operation_key
from hexopt.graph.edit import reads
from hexopt.graph.pins import is_pinned
from hexopt.graph.shapes import Analysis
from hexopt.ops import Unsupported
from hexopt.ops.kind import Kind, kind_of, taps_of
from hexopt.ops.registry import settings_of
from hexopt.passes.fusion.feeders import feeders_among
from hexopt.passes.fusion.parameters import is_all_zeros, is_parameter
from hexopt.passes.fusion.sizes import can_spell
from hexopt.passes.strictness import nodes_that_decide_sizes

MOST_OPERANDS = 256  # a kernel's parameters must fit in 4 KB


@dataclass(frozen=True)
class Member:
    """A node that can be part of a kernel."""

    kind: Kind
    operation: Hashable  # equal for nodes that do the same to equal inputs
    operands: tuple[ir.Value, ...]  # the inputs that are data. The others are written into the fused node's function.
    measured: frozenset[ir.Value]  # the values whose shapes those others are computed from
    is_strict: bool
    taps: int


class Survey:
    def __init__(
        self, graph: ir.Graph, proved: Analysis, *, with_fused: bool = False, strict: set[ir.Node] | None = None
    ) -> None:
        """`with_fused` makes members of the nodes that are fused already. A subgraph cannot tell its `strict` ones."""
        self.proved = proved
        # Only speed depends on this one: the runtime lowers each group again, for the real sizes.
        self.likely = proved.under(Guesses())
        self.members: dict[ir.Node, Member] = {}
        self.places = {node: place for place, node in enumerate(graph)}
        self._kinds: dict[Hashable, Kind | None] = {}
        self._taps: dict[Hashable, int] = {}
        self._strict = nodes_that_decide_sizes(graph, proved) if strict is None else strict
        self._absorbed: set[ir.Node] = set()  # size arithmetic that only members read; their `sizes` replace it
        for node in reversed(graph):
            if all(proved.values(value) is not None for value in node.outputs):
                if not any(map(self._is_exposed, node.outputs)):
                    self._absorbed.add(node)
            elif (node.domain != fused.DOMAIN or with_fused) and (member := self._member(node)):
                self.members[node] = member
        self.feeders = feeders_among(
            {node: (each.kind, each.operands) for node, each in reversed(self.members.items())}
        )
        # Beside a reader on another provider, a quantized weight is neither expanded here nor copied there.
        for node, is_weight in reversed(list(self.feeders.items())):
            readers = [reader in self.members for value in node.outputs for reader in value.consumers()]
            if is_weight and readers and not any(readers) and not self.members[node].measured:
                del self.members[node], self.feeders[node]

    def nodes(self) -> Iterator[ir.Node]:
        """Those that something will have to run, in order."""
        return (node for node in self.places if node not in self._absorbed)

    def needs(self, node: ir.Node) -> list[ir.Value]:
        """The values that must exist before a node can run."""
        if node not in self.members:
            return reads(node)
        members = [self.members[each] for each in self.with_feeders(node)]
        loaded = (value for member in members for value in member.operands if value.producer() not in self.feeders)
        return [*loaded, *(value for member in members for value in member.measured)]

    def with_feeders(self, node: ir.Node) -> list[ir.Node]:
        """A member, and the nodes that dequantize its operands. No kernel has one without the others."""
        found = [node]
        for each in found:
            producers = dict.fromkeys(value.producer() for value in self.members[each].operands)
            found += [other for other in producers if other and other in self.feeders and other not in found]
        return found

    def _is_exposed(self, value: ir.Value) -> bool:
        readers = (use.node for use in value.uses())
        return value.is_graph_output() or any(r not in self.members and r not in self._absorbed for r in readers)

    def _member(self, node: ir.Node) -> Member | None:
        proved = self.proved
        infos = [proved.get(value) for value in (*node.inputs, *node.outputs) if value is not None and value.name]
        if len(node.inputs) > MOST_OPERANDS:
            return None
        # ONNX Runtime cannot copy to the device the 4-bit integers that another provider has computed.
        expands_stored = node.op_type == "DequantizeLinear" and not (node.inputs[0] and node.inputs[0].producer())
        types = TYPES.union(NIBBLES) if expands_stored or node.domain == fused.DOMAIN else TYPES
        if not all(info and info.dtype in types and can_spell(info, proved.opset) for info in infos):
            return None
        settings = settings_of(node, proved.opset)
        name = node.overload if node.domain == fused.DOMAIN else operation_key(node) or node
        operation = (name, *(contents_key(settings[v]) if v in settings else v is None for v in node.inputs))
        if (key := (operation, *infos)) not in self._kinds:
            self._kinds[key] = self._kind(node)
        if (kind := self._kinds[key]) is None:
            return None
        if key not in self._taps:
            self._taps[key] = taps_of(proved.lower(node)) if kind == Kind.INJECTIVE else 1
        inputs = dict.fromkeys(filter(None, node.inputs))
        operands = tuple(value for value in inputs if value not in settings and not self._is_embedded(node, value))
        sizes = (size for value in inputs for size in proved.values(value) or () if isinstance(size, Symbolic))
        measured = frozenset(proved.origins[symbol][0] for size in sizes for symbol in size.symbols)
        is_marked = is_pinned(node) or (node.domain == fused.DOMAIN and fused.precision_of(node) == "fp32")
        is_strict = is_marked or node in self._strict
        return Member(kind, operation, operands, measured, is_strict and kind >= Kind.CONTRACTION, self._taps[key])

    def _is_embedded(self, node: ir.Node, value: ir.Value) -> bool:
        tensor = constant_of(value)
        if tensor is not None and is_parameter(node, value) and self.proved.values(value) is None:
            return is_all_zeros(tensor)
        return self.proved.values(value) is not None or (tensor is not None and tensor.size == 1)

    def _kind(self, node: ir.Node) -> Kind | None:
        """None if the node must be left to another provider."""
        try:
            proved = kind_of(self.proved.lower(node))
        except (Unsupported, ShapeError):
            return None
        try:
            return max(kind_of(self.likely.lower(node)), proved if proved >= Kind.REDUCTION else Kind.VIEW)
        except (Unsupported, ShapeError):
            return proved
