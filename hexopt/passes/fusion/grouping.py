"""Which nodes share a kernel: of all legal moves, the one that gains most is made first, until none gains."""

import heapq
import itertools
from collections.abc import Iterable, Iterator

from hexopt.graph.edit import is_standard
from hexopt.ops.kind import Kind
from hexopt.passes.fusion.groups import Group, GroupGraph, Move
from hexopt.passes.fusion.legality import may_be_cloned, objection
from hexopt.passes.fusion.profit import Profit, Verdict

_LARGEST_REGION = 12
_MANY_CONSUMERS = 8  # beyond which a group is merged with none of them in particular
_PROMISE_KEPT = 0.9
_MOST_SIDE_BY_SIDE = 8
_ROUNDING = 1e-9
_CLONING_BONUS = 1.05  # breaks near ties: what is never stored also takes no memory, and makes no kernel wait
# The parts of a shared launch all get the registers of the greediest. That is worth it only where launching counts.
_LEAST_SIDE_BY_SIDE_GAIN = 0.02


def form_groups(graph: GroupGraph, profit: Profit) -> None:
    _quantize_at_source(graph)
    _make_sure_moves(graph, profit)
    while _Round(graph, profit).run():
        pass
    _place_side_by_side(graph, profit)


def is_worth_merging(verdict: Verdict) -> bool:
    return verdict.saves_a_launch and verdict.gain > _ROUNDING * verdict.before


def _is_legal(move: Move) -> bool:
    return objection(move) is None


def _quantize_at_source(graph: GroupGraph) -> None:
    """A result that is only ever quantized is stored as integers."""
    for group in graph.in_order():
        if group.kind is None or not is_standard(node := group.nodes[-1], "QuantizeLinear"):
            continue
        for producer in graph.producers(group):
            is_source = producer.kind not in (None, Kind.VIEW) and node.inputs[0] in producer.outputs
            if (
                is_source
                and graph.consumers(producer) == [group]
                and _is_legal(move := graph.merged([producer, group]))
            ):
                graph.apply(move)


def _make_sure_moves(graph: GroupGraph, profit: Profit) -> None:
    """These repeat no work, so they need no estimate.

    A reshape joins any consumers, and another view those without loops. Elementwise operators form chains, and one that
    follows a product is its epilogue: as a later prologue it would keep an operand from being copied asynchronously.
    """
    survey = graph.survey

    def is_elementwise(group: Group) -> bool:
        return all(survey.members[node].kind in (Kind.ELEMENTWISE, Kind.BROADCAST) for node in group.nodes)

    def is_one_to_one(producer: Group, consumer: Group) -> bool:
        nodes = (node for node in (*producer.nodes, *consumer.nodes) if node not in survey.feeders)
        infos = (survey.likely.get(value) for node in nodes for value in node.outputs)
        return is_elementwise(consumer) and len({info and info.shape for info in infos}) == 1

    def sure_move(group: Group, consumers: list[Group]) -> Move | None:
        is_chain = len(graph.consumers(group)) == 1 and is_one_to_one(group, consumers[0])
        if group.kind == Kind.CONTRACTION and is_chain:
            rivals = [each for each in graph.producers(consumers[0]) if each.kind == Kind.CONTRACTION]
            is_contested = any(each is not group and len(graph.consumers(each)) == 1 for each in rivals)
            return None if is_contested else graph.merged([group, *consumers])
        if not may_be_cloned(group):
            return None
        move = graph.cloned(group, consumers)
        is_sure = (is_chain and is_elementwise(group) and len(move.new) == 1) or profit.is_free(group)
        return move if is_sure or (group.kind == Kind.VIEW and all(map(may_be_cloned, consumers))) else None

    for group in reversed(graph.in_order()):
        consumers = [each for each in graph.consumers(group) if each.kind is not None] if group in graph.ranks else []
        if consumers and group.kind is not None and (move := sure_move(group, consumers)) and _is_legal(move):
            graph.apply(move)


class _Round:
    """Estimates are dear, so a gain is brought up to date only when its turn comes, and a refusal in the next round."""

    def __init__(self, graph: GroupGraph, profit: Profit) -> None:
        self._graph, self._profit = graph, profit
        self._queue: list[tuple[float, int, Group]] = []
        self._serials = itertools.count()

    def run(self) -> bool:
        """Returns whether anything changed."""
        graph, changed = self._graph, False
        self._consider(graph.in_order())
        while self._queue:
            promised, _, group = heapq.heappop(self._queue)
            if group not in graph.ranks or (best := self._best(group)) is None:
                continue
            if best[0] < -promised * _PROMISE_KEPT:
                self._consider([group])
            else:
                self._consider(graph.apply(best[1]))
                changed = True
        return changed

    def _consider(self, groups: Iterable[Group]) -> None:
        for group in groups:
            if group.kind is not None and (best := self._best(group)):
                heapq.heappush(self._queue, (-best[0], next(self._serials), group))

    def _best(self, group: Group) -> tuple[float, Move] | None:
        """The best that can be done with a group and what follows it."""
        options: list[tuple[float, Move]] = []
        for move in self._merges(group):
            if (verdict := self._profit.of(move)) and is_worth_merging(verdict):
                options.append((verdict.gain, move))
        # What follows a product is better stored by that: in a prologue it would keep an operand from being copied.
        follows_a_product = any(each.kind == Kind.CONTRACTION for each in self._graph.producers(group))
        for move in self._clonings(group):
            if (verdict := self._profit.of(move)) and verdict.gain > _ROUNDING * verdict.before:
                options.append((verdict.gain * (1 if follows_a_product else _CLONING_BONUS), move))
        return max(options, key=lambda option: option[0], default=None)

    def _merges(self, group: Group) -> Iterator[Move]:
        graph = self._graph
        # The nearest post-dominator that will do. Attention is legal only as a whole, so that is not always the first.
        regions = map(graph.merged, graph.regions(group, _LARGEST_REGION))
        yield from itertools.islice(filter(_is_legal, regions), 1)
        if 1 < len(consumers := graph.consumers(group)) <= _MANY_CONSUMERS:
            direct = (each for each in consumers if each.kind is not None and not graph.may_detour(group, each))
            yield from filter(_is_legal, (graph.merged([group, consumer]) for consumer in direct))

    def _clonings(self, group: Group) -> Iterator[Move]:
        """Into all consumers, which saves storing it; or into one, which saves that one loading it."""
        if may_be_cloned(group):
            graph = self._graph
            consumers = [each for each in graph.consumers(group) if each.kind is not None]
            choices = [*([each] for each in consumers), *([consumers] if len(consumers) > 1 else [])]
            yield from filter(_is_legal, (graph.cloned(group, choice) for choice in choices))


def _place_side_by_side(graph: GroupGraph, profit: Profit) -> None:
    """Independent groups share a launch. This comes last, since it ties together what had nothing in common."""
    for level in graph.levels():
        bins: dict[Group, int] = {}  # with the number of groups in each
        for group in level:
            if group.kind is None or profit.is_free(group):
                continue
            parts = 1
            for other in list(bins)[-_MOST_SIDE_BY_SIDE:]:
                move = graph.merged([other, group])
                verdict = profit.of(move) if _is_legal(move) else None
                if verdict and verdict.saves_a_launch and verdict.gain > _LEAST_SIDE_BY_SIDE_GAIN * verdict.before:
                    graph.apply(move)
                    group, parts = move.new[0], bins.pop(other) + 1
                    break
            if parts < _MOST_SIDE_BY_SIDE:
                bins[group] = parts
