"""What a move saves: the cost model's verdict on the very schedules that the provider would choose."""

import functools
import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import onnx_ir as ir

from hexopt.base.options import Options
from hexopt.expr.facts import Guesses
from hexopt.graph.constants import constant_of
from hexopt.graph.fused import lower_into
from hexopt.kernels.cost import Cost
from hexopt.kernels.gpu import gpu_named
from hexopt.ops import Tensor
from hexopt.passes.estimating import Describe, estimate, scenarios
from hexopt.passes.fusion.groups import Group, GroupGraph, Move


@dataclass(frozen=True)
class Verdict:
    """Times are shares of the unfused model's, averaged over the sizes tried."""

    before: float
    after: float
    saves_a_launch: bool  # at some size

    @property
    def gain(self) -> float:
        return self.before - self.after


class Profit:
    def __init__(self, graph: GroupGraph, options: Options) -> None:
        self._survey, self._precision, self._gpu = graph.survey, options.precision, gpu_named(options.gpu)
        self._scenarios = scenarios(graph.survey.proved)
        self._by_structure: dict[Hashable, list[Cost | None]] = {}  # layers repeat
        self._costs = functools.cache(self._look_up)
        costs = [self._costs(group) for group in graph.ranks if group.kind is not None]
        self._totals = [sum(cost.seconds for cost in column if cost) or 1 for column in zip(*costs, strict=True)]

    def of(self, move: Move) -> Verdict | None:
        """None if the result cannot be estimated."""
        shares, saves_a_launch = [], False
        for scenario, total in enumerate(self._totals):
            before, after = (self._sum(groups, scenario) for groups in (move.old, move.new))
            if before and after:
                shares.append((before.seconds / total, after.seconds / total))
                saves_a_launch |= after.launches < before.launches
        if not shares:
            return None
        old, new = (sum(column) / len(self._totals) for column in zip(*shares, strict=True))
        return Verdict(old, new, saves_a_launch)

    def is_free(self, group: Group) -> bool:
        """Whether a group takes no launch, as a reshape does."""
        return all(cost is not None and cost.launches == 0 for cost in self._costs(group)[:1])

    def precision(self, group: Group) -> str:
        return "fp32" if any(self._survey.members[node].is_strict for node in group.nodes) else self._precision

    def _sum(self, groups: Iterable[Group], scenario: int) -> Cost | None:
        costs = [self._costs(group)[scenario] for group in groups]
        return None if None in costs else sum(filter(None, costs), Cost())

    def _look_up(self, group: Group) -> list[Cost | None]:
        if (key := self._structure(group)) not in self._by_structure:
            self._by_structure[key] = [self._estimate(group, facts) for facts in self._scenarios]
        return self._by_structure[key]

    def _structure(self, group: Group) -> Hashable:
        """Equal for groups of equal cost."""
        numbers: dict[ir.Value | None, int] = {}
        parts: list[Hashable] = [self.precision(group)]
        for node in group.nodes:
            parts += [self._describe(value) for value in node.inputs if value is not None and value not in numbers]
            wires = [numbers.setdefault(value, len(numbers)) for value in (*node.inputs, *node.outputs)]
            parts.append((self._survey.members[node].operation, *wires))
        return (*parts, *(numbers[value] for value in group.outputs))

    def _describe(self, value: ir.Value) -> Hashable:
        """Of a scalar constant, only round values can make a difference: to a power, say, or to a mask."""
        number = None if (scalar := _scalar(value)) is None else float(scalar.numpy().item())
        is_round = number is not None and (math.isinf(number) or (number * 2).is_integer())
        return self._survey.proved.get(value), number if is_round else number is None

    def _estimate(self, group: Group, facts: Guesses) -> Cost | None:
        return estimate(lambda describe: self._lower(group, describe, facts), facts, self._gpu, self.precision(group))

    def _lower(self, group: Group, describe: Describe, facts: Guesses) -> list[Tensor]:
        proved = self._survey.proved
        made = {value for node in group.nodes for value in node.outputs}
        tensors = {}
        for value in (value for node in group.nodes for value in node.inputs if value and value not in made):
            scalar = _scalar(value)
            tensors[value] = (
                Tensor.written(facts, scalar) if scalar else Tensor.described(facts, describe(proved[value]))
            )
        lower_into(tensors, group.nodes, proved.opset, facts)
        return [tensors[value] for value in group.outputs]


def _scalar(value: ir.Value) -> ir.TensorProtocol | None:
    return tensor if (tensor := constant_of(value)) is not None and tensor.size == 1 else None
