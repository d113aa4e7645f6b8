"""Which nodes share a kernel.

Walking from the outputs back, a node joins the group of its consumers if they are all in one. So a group has a single
root that post-dominates the rest: diamonds fuse, and no cycle can form. A view costs nothing to repeat, and joins
every group that reads it. Any such grouping is correct, since any group has a generic schedule; `_accepts` keeps out
the nodes that would make one slow.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx_ir as ir

from hexopt.expr.facts import Guesses, ShapeError
from hexopt.expr.scalar import TYPES
from hexopt.expr.size import Symbolic
from hexopt.graph.fused import lower_into
from hexopt.graph.shapes import Analysis
from hexopt.kernels import Gpu, Target, launches_for
from hexopt.ops import Unsupported
from hexopt.ops.kind import Kind, kind_of
from hexopt.ops.results import result_of
from hexopt.passes.fusion.sizes import can_spell

# Expressions are built recursively, and a larger kernel would gain little.
_LARGEST_GROUP = 48
# Each element of a Concat looks at every operand.
_MOST_OPERANDS = 32
# How often a member may be evaluated for one element of the result. Slices of concats of slices multiply that.
_MOST_READS = 8


@dataclass(frozen=True)
class _Role:
    """How the root of a group comes to read a member."""

    reads: int = 1  # at how many different indices, at most
    moved: bool = False  # through a node that rearranges elements
    multiplied: bool = False  # as an operand of a contraction


@dataclass(eq=False)
class Group:
    root: ir.Node
    kind: Kind  # the hardest among its members
    roles: dict[ir.Node, _Role] = field(default_factory=dict)

    @property
    def nodes(self) -> list[ir.Node]:
        """In topological order."""
        return list(reversed(self.roles))


def find_groups(model: ir.Model, analysis: Analysis) -> list[Group]:
    return _Grouper(model, analysis).run()


class _Grouper:
    def __init__(self, model: ir.Model, analysis: Analysis) -> None:
        self._graph, self._proved = model.graph, analysis
        # Only speed depends on this one: the runtime lowers each group again, for the real sizes.
        self._likely = analysis.under(Guesses())
        self._kinds: dict[ir.Node, Kind] = {}
        self._groups_of: dict[ir.Node, list[Group]] = {}
        self._absorbed: set[ir.Node] = set()  # size arithmetic that only fused nodes read; `sizes` replaces it
        self._measured: set[ir.Value] = set()  # values whose shape `sizes` is computed from, so they must exist

    def run(self) -> list[Group]:
        groups = []
        for node in reversed(self._graph):
            readers = list(self._readers(node))
            exposed = any(value.is_graph_output() or value in self._measured for value in node.outputs) or any(
                reader not in self._groups_of for reader in readers
            )
            if all(self._proved.values(value) is not None for value in node.outputs):
                if not exposed:
                    self._absorbed.add(node)
            elif (kind := self._kind(node)) is not None:
                self._kinds[node] = kind
                self._measured.update(self._size_origins(node))
                if exposed or not self._join(node, readers):
                    groups.append(Group(node, kind, {node: _Role()}))
                    self._groups_of[node] = [groups[-1]]
        return groups[::-1]

    def _readers(self, node: ir.Node) -> Iterator[ir.Node]:
        return (use.node for value in node.outputs for use in value.uses() if use.node not in self._absorbed)

    def _size_origins(self, node: ir.Node) -> Iterator[ir.Value]:
        for value in filter(None, node.inputs):
            for size in self._proved.values(value) or ():
                if isinstance(size, Symbolic):
                    yield from (self._proved.origins[symbol][0] for symbol in size.symbols)

    def _kind(self, node: ir.Node) -> Kind | None:
        """None if the node must be left to another provider."""
        infos = [self._proved.get(value) for value in (*node.inputs, *node.outputs) if value is not None]
        if not all(info and info.dtype in TYPES and can_spell(info, self._proved.opset) for info in infos):
            return None
        # A function cannot skip an output.
        if len(node.inputs) > _MOST_OPERANDS or not all(value.name for value in node.outputs):
            return None
        try:
            proved = kind_of(self._proved.lower(node))
        except (Unsupported, ShapeError):
            return None
        try:
            return max(kind_of(self._likely.lower(node)), proved if proved >= Kind.REDUCTION else Kind.VIEW)
        except (Unsupported, ShapeError):
            return proved

    def _join(self, node: ir.Node, readers: list[ir.Node]) -> bool:
        groups = list({group: None for reader in readers for group in self._groups_of[reader]})
        roles = {group: self._role(group, readers) for group in groups}
        if not groups or (len(groups) > 1 and self._kinds[node] != Kind.VIEW):
            return False
        if not all(self._accepts(group, node, role) for group, role in roles.items()):
            return False
        for group, role in roles.items():
            group.roles[node] = role
            group.kind = max(group.kind, self._kinds[node])
        self._groups_of[node] = groups
        return True

    def _role(self, group: Group, readers: list[ir.Node]) -> _Role:
        inside = [(self._kinds[reader], group.roles[reader]) for reader in readers if reader in group.roles]
        moved = [role.reads for kind, role in inside if role.moved or kind in (Kind.VIEW, Kind.INJECTIVE)]
        return _Role(
            reads=sum(moved) + (len(moved) < len(inside)),
            moved=bool(moved),
            multiplied=any(role.multiplied or kind == Kind.CONTRACTION for kind, role in inside),
        )

    def _accepts(self, group: Group, node: ir.Node, role: _Role) -> bool:
        kind = self._kinds[node]
        # Each output is a kernel of its own, and would repeat whatever joined.
        if len(group.root.outputs) > 1 or len(group.roles) >= _LARGEST_GROUP or role.reads > _MOST_READS:
            return False
        # Arithmetic on an operand would be repeated for every tile, and keep it from being copied asynchronously.
        if role.multiplied:
            return kind == Kind.VIEW
        return kind < Kind.REDUCTION or self._stays_tuned([node, *group.nodes])

    def _stays_tuned(self, nodes: list[ir.Node]) -> bool:
        likely = self._likely
        try:
            tensors = {value: likely.tensor(value) for node in nodes for value in filter(None, node.inputs)}
            lower_into(tensors, nodes, likely.opset, likely.facts)
            result = tensors[nodes[-1].outputs[0]]
            if result.length == 0:
                return False
            launches = launches_for([result_of(result)], Target(likely.facts, Gpu(), "tf32"))
            return len(launches) == 1 and launches[0].name != "map"
        except (Unsupported, ShapeError):
            return False
