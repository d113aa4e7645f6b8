"""The passes and rules, in the order in which they run."""

import inspect
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import onnx_ir as ir

from hexopt.base.errors import RuleError
from hexopt.base.options import Options
from hexopt.base.progress import announce
from hexopt.graph import fused
from hexopt.graph.annotations import correct_outputs, declare_shapes, forget_shapes
from hexopt.graph.edit import Editor, nodes_in
from hexopt.graph.shapes import opset_of
from hexopt.passes import composites, compression, precision, quantized, weights
from hexopt.passes.freezing import freeze_dimensions
from hexopt.passes.fusion import fuse
from hexopt.passes.layout import assign_layouts
from hexopt.passes.opset import ConversionError, convert_opset
from hexopt.passes.packing import pack_weights
from hexopt.passes.simplify import CANONICAL_RULES, MOVEMENT_RULES, sizes
from hexopt.passes.simplify.constants import NODE_BYTES, fold_constants, lift_constants
from hexopt.passes.simplify.control_flow import hoist_invariants, inline_constant_ifs
from hexopt.passes.simplify.dead_code import remove_dead_code
from hexopt.passes.simplify.duplicates import merge_duplicates, merge_weights
from hexopt.passes.simplify.sinking import sink_transposes
from hexopt.rewrite.context import Context, spare_bytes_of
from hexopt.rewrite.driver import RuleSet
from hexopt.rewrite.observer import Observer
from hexopt.rewrite.rule import Rule, rules_in

# ONNX Runtime inlines a function at the model's opset, so the functions and the model must share one.
FUSION_OPSET = 23

# What an observer is told of the opset's conversion, inlining and the removal of dead code, which cannot be skipped.
PREPARATION = "prepare"

_INLINING_BYTES = 8192  # by which inlining may grow even the smallest file


@dataclass(frozen=True)
class Pass:
    """A transform that is no local rewrite. Its function returns the number of changes."""

    function: Callable[[Context], int]
    limits = ""

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or "").partition("\n")[0]

    def run(self, context: Context) -> bool:
        announce(self.name)
        changes = 0 if self.name in context.options.skip else self.function(context)
        if changes:
            context.fired[self.name] += changes
            context.observer.changed(self.name, context.model)
        context.observer.finished([self.name], context.model)
        return changes > 0


Stage: TypeAlias = Sequence[Pass | Rule]

FIRST = Pass(merge_weights)
COMPRESS = Pass(compression.compress_weights)
RESPELL = Pass(compression.respell_weights_in_subgraphs)
CANONICALIZE: Stage = [
    Pass(fold_constants),
    Pass(compression.standardize_nbits),
    Pass(inline_constant_ifs),
    Pass(sizes.read_sizes_at_source),
    Pass(merge_duplicates),
    Pass(hoist_invariants),
    *CANONICAL_RULES,
    *rules_in(sizes),
]
FUSION = Pass(fuse)
AFTER_FUSION = [
    Pass(pack_weights),
    Pass(compression.order_levels),
    Pass(compression.narrow_scales),
    Pass(assign_layouts),
]


def stages(user_rules: Sequence[Rule] = ()) -> dict[str, Stage]:
    """A stage runs only on a graph that none before it can change. So composites are recognized in canonical form,
    and before their scales vanish into weights."""
    return {
        "canonicalize": CANONICALIZE,
        "user rules": user_rules,
        "spell quantized operators": quantized.SPELLING_RULES,
        "work on levels": [Pass(quantized.make_activations_unsigned), *quantized.MOVEMENT_RULES],
        "raise composites": composites.RULES,
        "move data less": [Pass(sink_transposes), *MOVEMENT_RULES],
        "fold into weights": weights.FOLDING_RULES,
        "combine branches": [*weights.COMBINING_RULES, *quantized.COMBINING_RULES],
    }


def catalogue(user_rules: Sequence[Rule] = ()) -> dict[str, Stage]:
    """All that can be skipped."""
    for_cuda: Stage = [*quantized.CORRECTING_RULES, FUSION, *AFTER_FUSION]
    return {"prepare": [FIRST], **stages(user_rules), "compress": [COMPRESS, RESPELL], "for --target cuda": for_cuda}


def steps_by_name(user_rules: Sequence[Rule]) -> dict[str, Pass | Rule]:
    steps: dict[str, Pass | Rule] = {}
    for step in (step for stage in catalogue(user_rules).values() for step in stage):
        if steps.setdefault(step.name, step) is not step:
            raise RuleError(f"two passes or rules are named {step.name!r}; rename yours")
    return steps


def run(
    model: ir.Model, options: Options, user_rules: Sequence[Rule], notes: list[str], observer: Observer | None = None
) -> Context:
    """`model` is used up. What the user should know goes into `notes`."""
    fused.check(model)
    precision.pin_nodes(model, options.keep_fp32, notes)
    forget_shapes(model)
    freeze_dimensions(model, options)
    context = prepare(_to_one_opset(model, options, notes), options)
    context.observer = observer or context.observer
    context.observer.changed(PREPARATION, context.model)
    context.observer.finished([PREPARATION], context.model)
    compression.check_opset(context.analysis.opset, options)
    FIRST.run(context)
    simplify(context, user_rules)
    if options.target == "onnx" and precision.retype_nodes(context, notes):
        simplify(context, user_rules)
    notes += [f"{text}; --skip {name} avoids it" for name, text in composites.CAVEATS.items() if context.fired[name]]
    if RuleSet(quantized.CORRECTING_RULES, context).apply():
        context.analysis.refresh()
    if options.weights and not COMPRESS.run(context):
        notes.append("--weights changed nothing: no large float constant is read by products or lookups alone")
    if RESPELL.run(context):
        context.analysis.refresh()
    correct_outputs(context.model, context.analysis, fill_in=bool(options.dim or options.input_shape))
    declare_shapes(context.model, context.analysis, everywhere=options.target == "cuda")
    if options.target == "cuda":
        storage = precision.plan_storage(context, notes)
        FUSION.run(context)
        storage.apply(context)
        for step in AFTER_FUSION:
            step.run(context)
    else:
        precision.warn_of_bfloat16(context, notes)
    precision.unpin_nodes(context.model)
    return context


def prepare(model: ir.Model, options: Options) -> Context:
    editor = Editor(model)
    remove_dead_code(editor)
    lift_constants(editor)
    return Context(model, options, editor)


def simplify(context: Context, user_rules: Sequence[Rule]) -> None:
    """Runs to a fixed point, at which the analysis is up to date."""
    all_stages = stages(user_rules)
    rules = {name: [step for step in stage if isinstance(step, Rule)] for name, stage in all_stages.items()}
    rule_sets = {name: RuleSet(each, context) for name, each in rules.items()}

    def changes_anything(name: str) -> bool:
        changed = [step.run(context) for step in all_stages[name] if isinstance(step, Pass)]
        announce(name)
        changed.append(rule_sets[name].apply())
        context.observer.finished([rule.name for rule in rules[name]], context.model)
        return any(changed)

    while any(map(changes_anything, all_stages)):
        context.analysis.refresh()


def _to_one_opset(model: ir.Model, options: Options, notes: list[str]) -> ir.Model:
    """Conversion also inlines the model's functions, those of an earlier `optimize` among them."""
    if options.opset is not None:
        return convert_opset(model, options.opset)
    own = opset_of(model) or FUSION_OPSET
    for version in dict.fromkeys([max(own, FUSION_OPSET) if options.target == "cuda" else own, own]):
        if version == opset_of(model) and not (model.functions and _should_inline(model, options)):
            break
        try:
            return convert_opset(model, version)
        except ConversionError as error:
            notes.append(f"the model stays at opset {own}: {error}")
    return model


def _should_inline(model: ir.Model, options: Options) -> bool:
    """Functions stay if copying them to each call would swell a file that is to hold standard operators."""
    if options.target == "cuda" or fused.DOMAIN in model.opset_imports:
        return True
    graphs = [model.graph, *model.functions.values()]
    calls = Counter(node.op_identifier() for graph in graphs for node in nodes_in(graph))
    copied = sum((calls[name] - 1) * len(function) for name, function in model.functions.items() if calls[name])
    return copied * NODE_BYTES <= max(spare_bytes_of(model), _INLINING_BYTES)
