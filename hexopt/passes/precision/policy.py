"""What may be rounded to a half type. Both targets follow the one decision."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import onnx_ir as ir

from hexopt.graph.constants import constant_of
from hexopt.graph.edit import nodes_in
from hexopt.graph.pins import is_pinned
from hexopt.passes.precision import delicate
from hexopt.passes.precision.dataflow import Dataflow
from hexopt.passes.precision.operators import MOVES, factors, is_product, op_of
from hexopt.passes.precision.ranges import ORDINARY, Range, out_of_range, peak_of
from hexopt.passes.strictness import nodes_that_decide_sizes

_SAMPLE_HEADROOM = 2  # for inputs a little larger than the samples


@dataclass
class Policy:
    flow: Dataflow
    half: ir.DataType
    only_products: bool
    strict: set[ir.Node] = field(default_factory=set)  # nodes that compute in float32, from float32 weights
    unfit: set[ir.Value] = field(default_factory=set)  # values that are never rounded
    wide: set[ir.Value] = field(default_factory=set)  # and those that only a product rounds, as its own operand
    outer_products: set[ir.Node] = field(default_factory=set)  # that positions are computed by
    # What the user is told of:
    extreme_constants: dict[ir.Value, float] = field(default_factory=dict)
    extreme_tensors: dict[ir.Value, float] = field(default_factory=dict)
    deciding_sizes: set[ir.Node] = field(default_factory=set)

    def narrows_product(self, node: ir.Node) -> bool:
        if not is_product(node) or node in self.strict or len(self.flow.floats(factors(node))) < len(factors(node)):
            return False
        return self.unfit.isdisjoint(factors(node))

    def stays_wide(self, value: ir.Value) -> bool:
        return value in self.unfit or value in self.wide


def decide(flow: Dataflow, half: ir.DataType, only_products: bool, peaks: dict[ir.Value, float]) -> Policy:
    """`peaks` are the largest magnitudes that sample inputs led to."""
    policy, limits = Policy(flow, half, only_products), Range.of(half)
    known = {value: peak_of(tensor.numpy()) for value, tensor in flow.constants()}
    constants = {value: peak for value, peak in known.items() if not limits.holds(peak)}
    computed = out_of_range(flow, known, limits)
    policy.extreme_constants = {value: peak for value, peak in constants.items() if not _is_a_scale(value)}
    measured = [value for value, peak in peaks.items() if not limits.holds(peak, _SAMPLE_HEADROOM)]
    # Those that only the samples reveal come first.
    policy.extreme_tensors = {value: peaks[value] for value in sorted(measured, key=computed.__contains__)}
    policy.deciding_sizes = nodes_that_decide_sizes(flow.graph, flow.analysis)
    positions, policy.outer_products = delicate.positions(flow)
    pinned = set(filter(is_pinned, nodes_in(flow.graph)))
    policy.strict = policy.deciding_sizes | pinned | policy.outer_products | set(_quantized_products(flow))

    deciding = (value for node in policy.deciding_sizes for value in node.outputs)
    masked = delicate.masked(flow, {value for value, peak in known.items() if peak > ORDINARY})
    masks = masked.intersection(value for step in flow.steps for value in delicate.attention_mask(step, flow))
    policy.unfit = {*constants, *computed, *measured, *deciding, *masks, *delicate.counts(flow)}
    epsilons = {value for value, peak in policy.extreme_constants.items() if peak < limits.least}
    policy.wide = delicate.statistics(flow, epsilons) | masked | positions
    policy.wide.update(value for node in pinned for value in node.outputs)
    policy.wide.update(value for value in moved_into(policy.strict, flow) if constant_of(value) is not None)
    return policy


def moved_into(nodes: Iterable[ir.Node], flow: Dataflow) -> set[ir.Value]:
    """The float32 inputs of some nodes, and the values that are only rearranged on their way there."""
    found: set[ir.Value] = set()
    pending = flow.floats(value for node in nodes for value in node.inputs)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += step.inputs if (step := flow.sources.get(value)) and step.op in MOVES else []
    return found


def _is_a_scale(value: ir.Value) -> bool:
    return all(op_of(reader) in ("DequantizeLinear", "QuantizeLinear") for reader in value.consumers())


def _quantized_products(flow: Dataflow) -> Iterator[ir.Node]:
    """They run in integers, and runtimes look for them in just this form."""
    dequantized: set[ir.Value] = set()
    for step in flow.steps:
        if step.op == "DequantizeLinear" or (step.op in MOVES and dequantized.intersection(step.inputs)):
            dequantized.update(step.outputs)
        elif step.node is not None and is_product(step.node) and dequantized.issuperset(factors(step.node)):
            yield step.node
