"""The passes, in the order in which they run."""

import onnx_ir as ir

from hexopt.base.options import Options
from hexopt.graph import fused
from hexopt.graph.edit import Editor
from hexopt.graph.shapes import Analysis, opset_of
from hexopt.passes.annotations import declare_shapes, forget_shapes
from hexopt.passes.fusion import fuse
from hexopt.passes.opset import ConversionError, convert_opset
from hexopt.passes.simplify.constants import fold_constants, lift_constants
from hexopt.passes.simplify.dead_code import remove_dead_code
from hexopt.passes.simplify.duplicates import merge_duplicates
from hexopt.passes.simplify.rules import RULES
from hexopt.rewrite import apply_rules

# ONNX Runtime inlines a function at the model's opset, so the functions and the model must share one.
FUSION_OPSET = 23


def run(model: ir.Model, options: Options, notes: list[str]) -> ir.Model:
    """The optimized model. `model` is used up. What the user should know goes into `notes`."""
    fused.check(model)
    forget_shapes(model)
    model = _to_one_opset(model, options, notes)
    lift_constants(model)
    analysis = simplify(model)
    declare_shapes(model, analysis)
    if options.target == "cuda":
        fuse(model, analysis, options.precision)
        remove_dead_code(model.graph)
    return model


def simplify(model: ir.Model) -> Analysis:
    """Runs to a fixed point, and returns the analysis of the result."""
    while True:
        remove_dead_code(model.graph)
        editor, analysis = Editor(model.graph), Analysis(model)
        changes = [
            fold_constants(editor, analysis),
            apply_rules(RULES, editor, analysis),
            merge_duplicates(editor, analysis),
        ]
        if not any(changes):
            return analysis


def _to_one_opset(model: ir.Model, options: Options, notes: list[str]) -> ir.Model:
    """Conversion also inlines the model's functions, those of an earlier `optimize` among them."""
    if options.opset is not None:
        return convert_opset(model, options.opset)
    own = opset_of(model) or FUSION_OPSET
    for version in dict.fromkeys([max(own, FUSION_OPSET) if options.target == "cuda" else own, own]):
        try:
            return convert_opset(model, version)
        except ConversionError as error:
            notes.append(f"the model stays at opset {own}: {error}")
    return model
