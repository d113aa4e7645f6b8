"""An onnxscript `RewriteRule` as one of hexopt's. onnxscript does the matching, by its own, more lenient, standards."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import onnx_ir as ir

from hexopt.base.errors import RuleError
from hexopt.graph.edit import is_standard
from hexopt.rewrite.builder import Builder
from hexopt.rewrite.pattern import External
from hexopt.rewrite.rule import Rule


def adapt(theirs: Any, name: str) -> Rule:
    if theirs.as_function:
        raise RuleError(f"rule {name!r} has as_function=True, but hexopt inlines functions; emit a custom op instead")

    def find(model: ir.Model, node: ir.Node) -> tuple[Sequence[ir.Value], dict[str, Any]] | None:
        with _defaults_hidden(model):
            delta = theirs.try_rewrite(model, node.graph, node)
        return None if delta is None else (delta.match.outputs, {"delta": delta})

    return Rule(theirs.name or name, "An onnxscript rule.", (External(_root_of(theirs), find),), _adopt)


def _root_of(theirs: Any) -> str | None:
    """The operator that the rule starts from, if onnxscript lets on. Otherwise it is tried on every node."""
    try:
        return str(theirs._target_pattern.output_nodes[0].op_identifier()[1])
    except (AttributeError, IndexError, TypeError):
        return None


@contextlib.contextmanager
def _defaults_hidden(model: ir.Model) -> Iterator[None]:
    """onnxscript would take the default of an input for a constant."""
    defaults = {value: value.const_value for value in model.graph.inputs if value.const_value is not None}
    try:
        for value in defaults:
            value.const_value = None
        yield
    finally:
        for value, default in defaults.items():
            value.const_value = default


def _adopt(build: Builder, delta: Any) -> list[ir.Value]:
    """Build again, in the model, what onnxscript has built on the side."""
    ours = {value: build.constant(value.const_value.numpy()) for value in delta.new_initializers}
    versions = dict(delta.used_opsets)
    try:
        for node in delta.new_nodes:
            if (
                is_standard(node, "Constant")
                and (tensor := ir.convenience.get_const_tensor(node.outputs[0])) is not None
            ):
                ours[node.outputs[0]] = build.constant(tensor.numpy())
                continue
            inputs = [ours.get(value, value) for value in node.inputs]
            copy = build.editor.insert(build.anchor, node.op_type, inputs, node.attributes, len(node.outputs))
            copy.domain = node.domain
            build.adopt(copy, versions.get(node.domain) or 1)
            ours.update(zip(node.outputs, copy.outputs, strict=True))
    finally:
        for node in delta.new_nodes:
            node.resize_inputs(0)
    return [ours.get(value, value) for value in delta.new_outputs]
