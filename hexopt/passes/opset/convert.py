"""Walks a model up the opsets, one at a time.

`onnx.version_converter` is not used: it changes the result of an old Resize that shrinks, and gives a float16 Clip
float32 bounds.
"""

from collections.abc import Container, Iterator

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from hexopt.graph.load import load
from hexopt.ops.registry import OLDEST_OPSET
from hexopt.passes.opset.adapters import ADAPTERS, FLATTENING_ENDS, FLATTENING_OPS, softmax_stops_flattening
from hexopt.passes.opset.site import Conversion, ConversionError, Site

NEWEST_OPSET = 26  # the last that ONNX Runtime 1.30 loads

# The opset from which ONNX Runtime's CPU provider has no kernel for an operator that it ran before.
KERNEL_ENDS = {
    "Attention": 25,
    "Bernoulli": 22,  # runs as its function, which needs RandomUniformLike
    "GlobalLpPool": 22,
    "MaxRoiPool": 22,
    "Multinomial": 22,
    "RandomNormal": 22,
    "RandomNormalLike": 22,
    "RandomUniform": 22,
    "RandomUniformLike": 22,
    "RoiAlign": 22,
    "Swish": 25,  # runs as its function, but only at opset 24
}

# ONNX Runtime adds these to the default domain at every opset.
_UNVERSIONED = ("LayerNormalization", "SimplifiedLayerNormalization")


def convert_opset(model: ir.Model, version: int) -> ir.Model:
    """A copy of `model` at opset `version`, with its functions inlined. The two share their weights."""
    model = load(model)
    try:
        _inline_functions(model)
        current = model.opset_imports.setdefault("", version)
        if current != version:
            _convert(Conversion(model, version), current)
    except ConversionError as error:
        raise ConversionError(f"cannot convert to opset {version}: {error}") from error
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", version)], ignore_unknown=True)
    model.ir_version = max(model.ir_version, needed)
    return model


def _inline_functions(model: ir.Model) -> None:
    if not model.functions:
        return
    # ONNX Runtime reads a function at the model's opsets, whatever the function imports.
    for function in model.functions.values():
        for domain, version in function.opset_imports.items():
            function.opset_imports[domain] = model.opset_imports.setdefault(domain, version)
    local_domains = {function.domain for function in model.functions.values()}
    try:
        InlinePass()(model)
    except (ir.passes.PassError, ir.passes.InvariantError, ValueError) as error:
        raise ConversionError(f"its functions cannot be inlined: {error.__cause__ or error}") from error
    for domain in local_domains - {"", *(node.domain for node in model.graph.all_nodes())}:
        model.opset_imports.pop(domain, None)


def _convert(conversion: Conversion, current: int) -> None:
    model, target = conversion.model, conversion.target
    if target < current:
        raise ConversionError(f"the model is at opset {current}, and hexopt only raises opsets")
    if current < OLDEST_OPSET or target > NEWEST_OPSET:
        raise ConversionError(f"the model is at opset {current}; hexopt converts from {OLDEST_OPSET} to {NEWEST_OPSET}")
    for node in model.graph.all_nodes():
        if node.domain == "":
            _check_survives(Site(conversion, node), current)

    conversion.infer()
    for opset in range(current + 1, target + 1):
        adapters = ADAPTERS.get(opset, {})
        for site in _sites(conversion, adapters):
            adapters[site.node.op_type](site)
    model.opset_imports[""] = target

    if current < FLATTENING_ENDS <= target:
        conversion.infer()
        for site in _sites(conversion, FLATTENING_OPS):
            softmax_stops_flattening(site)


def _check_survives(site: Site, current: int) -> None:
    op_type = site.node.op_type
    if not onnx.defs.has(op_type, current) and op_type not in _UNVERSIONED:
        raise site.refusal(f"opset {current} has no such operator")
    if op_type in KERNEL_ENDS and current < KERNEL_ENDS[op_type] <= site.conversion.target:
        raise site.refusal(f"ONNX Runtime's CPU provider cannot run it from opset {KERNEL_ENDS[op_type]} on")


def _sites(conversion: Conversion, op_types: Container[str]) -> Iterator[Site]:
    nodes = [node for node in conversion.model.graph.all_nodes() if node.domain == "" and node.op_type in op_types]
    return (Site(conversion, node) for node in nodes)
