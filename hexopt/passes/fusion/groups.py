"""The graph of groups that fusion works on. It starts with a group for each node, and stays acyclic."""

import functools
import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from hexopt.ops.kind import Kind
from hexopt.passes.fusion.survey import Survey

_RANK_SPACING = 1 << 10  # so that pushing one group back rarely pushes others
_LONGEST_SEARCH = 256
_LETTERS = {Kind.REDUCTION: "R", Kind.CONTRACTION: "C", Kind.OPAQUE: "O"}  # reductions in a row count as one
_WIDEST_JOIN = 16  # operands of one node; with more it is a J on the paths that have a letter before it


@dataclass(frozen=True, eq=False)
class Group:
    """Nodes that run together. A node may be in several groups, but each stored value has one."""

    nodes: tuple[ir.Node, ...]  # in topological order
    outputs: tuple[ir.Value, ...]  # what it stores
    operands: tuple[ir.Value, ...]  # the data that it loads
    needs: frozenset[ir.Value]  # those, and the values that it needs the shape of
    paths: frozenset[str]  # to the outputs, each spelled by the kinds on it that take a loop
    depth: int  # the most nodes on one path
    kind: Kind | None  # the hardest among its nodes; None for a node that stays as it is
    taps: int = 1  # the product of its nodes' along a path, at most

    @functools.cached_property
    def branches(self) -> int:
        """The most places that its Concats choose among for one element. Each has its own code."""
        found: dict[ir.Value | None, int] = {}
        for node in self.nodes:
            each = [found.get(value, 1) for value in node.inputs]
            found |= dict.fromkeys(node.outputs, sum(each) if node.op_type == "Concat" else max(each, default=1))
        return max(found.values())


@dataclass(frozen=True)
class Move:
    old: tuple[Group, ...]
    new: tuple[Group, ...]


class GroupGraph:
    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.ranks: dict[Group, int] = {}  # of every group; they rise along each edge
        self._owners: dict[ir.Value, Group] = {}
        self._readers: defaultdict[ir.Value, dict[Group, None]] = defaultdict(dict)
        self._known: dict[tuple[frozenset[ir.Node], frozenset[ir.Value]], Group] = {}
        needed: set[ir.Value] = set()  # not a value of which only the shape is read, nor what leads to it alone
        for node in reversed(list(survey.nodes())):
            if node not in survey.members or any(value in needed or value.is_graph_output() for value in node.outputs):
                needed.update(survey.needs(node))
        for place, node in enumerate(survey.nodes()):
            outputs = tuple(value for value in node.outputs if value in needed or value.is_graph_output())
            if node not in survey.members:
                self._add(
                    Group((node,), outputs, (), frozenset(survey.needs(node)), frozenset(), 1, None),
                    place * _RANK_SPACING,
                )
            elif outputs:
                self._add(self.group(survey.with_feeders(node), outputs), place * _RANK_SPACING)

    def in_order(self) -> list[Group]:
        return sorted(self.ranks, key=self.ranks.__getitem__)

    def consumers(self, group: Group) -> list[Group]:
        return list({reader: None for value in group.outputs for reader in self._readers[value]})

    def producers(self, group: Group) -> list[Group]:
        return sorted({self._owners[value] for value in group.needs if value in self._owners}, key=self._order)

    def group(self, nodes: Iterable[ir.Node], outputs: Iterable[ir.Value]) -> Group:
        """Those of the nodes that the outputs need. Equal groups are one object."""
        if (key := (frozenset(nodes), frozenset(outputs))) not in self._known:
            self._known[key] = self._build(*key)
        return self._known[key]

    def merged(self, groups: Collection[Group]) -> Move:
        """One group in place of several. It stores what others still read."""
        nodes = [node for group in groups for node in group.nodes]
        measured = {value for node in nodes for value in self.survey.members[node].measured}
        outputs = [v for group in groups for v in group.outputs if v in measured or self._is_wanted(v, but=groups)]
        return Move(tuple(groups), (self.group(nodes, outputs),))

    def cloned(self, producer: Group, consumers: Collection[Group]) -> Move:
        """Each of the consumers computes for itself what it needs of the producer, which keeps what others need."""
        new = [self.group((*producer.nodes, *consumer.nodes), consumer.outputs) for consumer in consumers]
        measured = {value for group in new for value in group.needs}
        left = [value for value in producer.outputs if value in measured or self._is_wanted(value, but=consumers)]
        return Move((producer, *consumers), (*new, *([self.group(producer.nodes, left)] if left else [])))

    def apply(self, move: Move) -> list[Group]:
        """Returns the groups that are new. A producer drops what nothing reads any more."""
        ranks = {value: self.ranks[group] for group in move.old for value in group.outputs}
        producers = [each for group in move.old for each in self.producers(group) if each not in move.old]
        for group in move.old:
            self._remove(group)
        for group in move.new:
            self._add(group, max(ranks[value] for value in group.outputs))
        for group in move.new:
            self._restore_order(group)
        changed = list(move.new)
        for producer in producers:
            wanted = [value for value in producer.outputs if self._is_wanted(value, but=())]
            if producer in self.ranks and producer.kind is not None and len(wanted) < len(producer.outputs):
                changed += self.apply(Move((producer,), (self.group(producer.nodes, wanted),) if wanted else ()))
        return [group for group in changed if group in self.ranks]

    def regions(self, group: Group, largest: int) -> Iterator[list[Group]]:
        """For each post-dominator of a group, going up their tree: all groups from this one to that.

        No path leaves such a region and comes back, so it can become one group without making a cycle.
        """
        region = [group]
        frontier = sorted((self._order(each), each) for each in self.consumers(group))
        while frontier and len(region) + len(frontier) <= largest:
            _, nearest = heapq.heappop(frontier)
            if nearest.kind is None:
                return
            region.append(nearest)
            if not frontier:
                yield list(region)
            waiting = {each for _, each in frontier}
            for each in self.consumers(nearest):
                if each not in waiting:
                    heapq.heappush(frontier, (self._order(each), each))

    def may_detour(self, producer: Group, consumer: Group) -> bool:
        """Whether a path through a third group may lead from one to the other. A long search gives up."""
        seen = {each for each in self.consumers(producer) if self.ranks[each] < self.ranks[consumer]}
        pending = list(seen)
        while pending and len(seen) <= _LONGEST_SEARCH:
            following = self.consumers(pending.pop())
            if consumer in following:
                return True
            pending += (found := [g for g in following if g not in seen and self.ranks[g] < self.ranks[consumer]])
            seen.update(found)
        return bool(pending)

    def levels(self) -> list[list[Group]]:
        """The groups by the longest path to them. None depends on another of its level."""
        depths: dict[Group, int] = {}
        levels: defaultdict[int, list[Group]] = defaultdict(list)
        for group in self.in_order():
            depths[group] = max((depths[producer] + 1 for producer in self.producers(group)), default=0)
            levels[depths[group]].append(group)
        return list(levels.values())

    def _order(self, group: Group) -> tuple[int, int, int]:
        """Breaks ties between ranks, so that the result does not depend on addresses."""
        last = group.outputs[-1].index() if group.outputs else 0
        return self.ranks[group], self.survey.places[group.nodes[-1]], last or 0

    def _is_wanted(self, value: ir.Value, but: Collection[Group]) -> bool:
        return value.is_graph_output() or any(reader not in but for reader in self._readers[value])

    def _build(self, offered: frozenset[ir.Node], outputs: frozenset[ir.Value]) -> Group:
        members = self.survey.members
        nodes: list[ir.Node] = []
        wanted = set(outputs)
        for node in sorted(offered, key=self.survey.places.__getitem__, reverse=True):
            if not wanted.isdisjoint(node.outputs):
                nodes.insert(0, node)
                wanted.update(members[node].operands)
        made = dict.fromkeys(value for node in nodes for value in node.outputs)
        operands = dict.fromkeys(value for node in nodes for value in members[node].operands if value not in made)
        needs = frozenset(operands).union(*(members[node].measured for node in nodes))
        kind = max(members[node].kind for node in nodes)
        stored = tuple(value for value in made if value in outputs)
        taps: dict[ir.Value | None, int] = {}
        for node in nodes:
            inner = max((taps.get(value, 1) for value in node.inputs), default=1)
            taps |= dict.fromkeys(node.outputs, members[node].taps * inner)
        return Group(
            tuple(nodes), stored, tuple(operands), needs, *self._trace(nodes, stored), kind, max(taps.values())
        )

    def _trace(self, nodes: Iterable[ir.Node], outputs: Iterable[ir.Value]) -> tuple[frozenset[str], int]:
        found: dict[ir.Value, tuple[set[str], int]] = {}
        for node in nodes:
            member = self.survey.members[node]
            paths, depth = {""}, 0
            for before, length in filter(None, map(found.get, member.operands)):
                paths, depth = paths | before, max(depth, length)
            if len(member.operands) > _WIDEST_JOIN:
                paths = {path and path + "J" for path in paths}
            if letter := _LETTERS.get(member.kind):
                paths = {(path + letter).replace("RR", "R") for path in paths}
            found |= dict.fromkeys(node.outputs, (paths, depth + 1))
        return frozenset(path for value in outputs for path in found[value][0]), max(n for _, n in found.values())

    def _add(self, group: Group, rank: int) -> None:
        self.ranks[group] = rank
        self._owners |= dict.fromkeys(group.outputs, group)
        for value in group.needs:
            self._readers[value][group] = None

    def _remove(self, group: Group) -> None:
        del self.ranks[group]
        for value in group.outputs:
            del self._owners[value]
        for value in group.needs:
            del self._readers[value][group]

    def _restore_order(self, group: Group) -> None:
        self.ranks[group] = max([self.ranks[group], *(self.ranks[each] + 1 for each in self.producers(group))])
        pending = [group]
        while pending:
            producer = pending.pop()
            for consumer in self.consumers(producer):
                if self.ranks[consumer] <= self.ranks[producer]:
                    self.ranks[consumer] = self.ranks[producer] + 1
                    pending.append(consumer)
