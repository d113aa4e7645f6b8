"""What a move saves: the cost model's verdict on the very schedules that the provider would choose."""

import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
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
from hexopt.passes.fusion.parameters import is_all_zeros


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
        self._survey, self._precision, self._gpu = graph.survey, options.product_precision, gpu_named(options.gpu)
        self._scenarios = scenarios(graph.survey.proved)
        self._numbers: dict[Hashable, int] = {}
        self._structures = functools.cache(self._structure)
        self._costs: dict[tuple[int, Guesses], Cost | None] = {}  # by structure, since layers repeat
        members = [group for group in graph.ranks if group.kind is not None]
        costs = {facts: [self._cost(group, facts) for group in members] for facts in self._scenarios}
        self._totals = {facts: sum(cost.seconds for cost in costs[facts] if cost) or 1 for facts in self._scenarios}

    def of(self, move: Move) -> Verdict | None:
        """None if the result cannot be estimated."""
        ample, *smaller = self._scenarios
        changes = {ample: (first := self._change(move, ample))}
        for facts in smaller:
            # They are worth a look only if they may save a launch that ample sizes do not.
            if first and (first[1].launches < first[0].launches or len(move.new) == len(move.old)):
                changes[facts] = self._launches_alone(first[0]), self._launches_alone(first[1])
            else:
                changes[facts] = self._change(move, facts)
        if not (known := {facts: change for facts, change in changes.items() if change}):
            return None
        before, after = (sum(pair[n].seconds / self._totals[facts] for facts, pair in known.items()) for n in (0, 1))
        saves_a_launch = any(new.launches < old.launches for old, new in known.values())
        return Verdict(before / len(changes), after / len(changes), saves_a_launch)

    def is_free(self, group: Group) -> bool:
        """Whether a group takes no launch, as a reshape does."""
        cost = self._cost(group, self._scenarios[0])
        return cost is not None and cost.launches == 0

    def precision(self, group: Group) -> str:
        return "fp32" if any(self._survey.members[node].is_strict for node in group.nodes) else self._precision

    def _launches_alone(self, cost: Cost) -> Cost:
        """What tiny sizes would cost, near enough to spare an estimate."""
        return Cost(cost.launches, seconds=cost.launches * self._gpu.launch_seconds)

    def _change(self, move: Move, facts: Guesses) -> tuple[Cost, Cost] | None:
        before, after = ([self._cost(group, facts) for group in groups] for groups in (move.old, move.new))
        if None in before or None in after:
            return None
        return sum(filter(None, before), Cost()), sum(filter(None, after), Cost())

    def _cost(self, group: Group, facts: Guesses) -> Cost | None:
        if (key := (self._structures(group), facts)) not in self._costs:
            self._costs[key] = self._estimate(group, facts)
        return self._costs[key]

    def _structure(self, group: Group) -> int:
        """A number that is equal for groups of equal cost."""
        numbers: dict[ir.Value | None, int] = {}
        parts: list[Hashable] = [self.precision(group)]
        for node in group.nodes:
            parts += [self._describe(value, group) for value in node.inputs if value and value not in numbers]
            wires = [numbers.setdefault(value, len(numbers)) for value in (*node.inputs, *node.outputs)]
            parts.append((self._survey.members[node].operation, *wires))
        return self._numbers.setdefault((*parts, *(numbers[value] for value in group.outputs)), len(self._numbers))

    def _describe(self, value: ir.Value, group: Group) -> Hashable:
        """Of a scalar constant, only round values can make a difference: to a power, say, or to a mask."""
        number = None if (scalar := _scalar(value, group)) is None else float(scalar.numpy().item())
        is_round = number is not None and (math.isinf(number) or (number * 2).is_integer())
        return self._survey.proved.get(value), number if is_round else number is None

    def _estimate(self, group: Group, facts: Guesses) -> Cost | None:
        return estimate(lambda describe: self._lower(group, describe, facts), facts, self._gpu, self.precision(group))

    def _lower(self, group: Group, describe: Describe, facts: Guesses) -> list[Tensor]:
        proved = self._survey.proved
        made = {value for node in group.nodes for value in node.outputs}
        tensors = {}
        for value in (value for node in group.nodes for value in node.inputs if value and value not in made):
            if scalar := _scalar(value, group):
                tensors[value] = Tensor.written(facts, scalar).broadcast_to(proved[value].shape)
            else:
                tensors[value] = Tensor.described(facts, describe(proved[value]))
        lower_into(tensors, group.nodes, proved.opset, facts)
        return [tensors[value] for value in group.outputs]


def _scalar(value: ir.Value, group: Group) -> ir.TensorProtocol | None:
    """The number that fills a constant, if that is written into the group's function."""
    if (tensor := constant_of(value)) is None or value in group.operands:
        return None
    if tensor.size == 1:
        return tensor
    return ir.tensor(np.zeros((), tensor.dtype.numpy())) if is_all_zeros(tensor) else None
