"""Applies rules until none fires. After a rewrite only the nodes around it are looked at again."""

from collections import defaultdict, deque
from collections.abc import Iterable

import onnx_ir as ir

from hexopt.graph.edit import Editor, is_used
from hexopt.graph.shapes import Analysis
from hexopt.rewrite.pattern import Op, matches
from hexopt.rewrite.rule import Builder, Rule

# The metadata key under which a node records the rule that made it.
MADE_BY = "hexopt.rule"


def apply_rules(rules: Iterable[Rule], editor: Editor, analysis: Analysis) -> bool:
    """Returns whether anything changed. What a rewrite leaves unused is for dead-code elimination to remove."""
    by_root: defaultdict[str, list[tuple[Op, Rule]]] = defaultdict(list)
    for rule in rules:
        for pattern in rule.patterns:
            by_root[pattern.op_type].append((pattern, rule))
    changed = False
    pending = deque(editor.graph)
    while pending:
        node = pending.popleft()
        if node.graph is not editor.graph or not node.outputs or not is_used(node.outputs[0]):
            continue
        for pattern, rule in by_root.get(node.op_type, ()):
            if (affected := _try(rule, pattern, node, editor, analysis)) is not None:
                pending.extend(affected)
                changed = True
                break
    return changed


def _try(rule: Rule, pattern: Op, root: ir.Node, editor: Editor, analysis: Analysis) -> list[ir.Node] | None:
    """If the rule fires, the nodes that may now match something."""
    old = root.outputs[0]
    for captures in matches(pattern, old, analysis.opset, {}):
        build, consumers = Builder(root, editor, analysis), list(old.consumers())
        new = rule.rewrite(build, captures)
        if new is not None and editor.replace(old, new):
            for node in build.built:
                node.metadata_props[MADE_BY] = rule.name
            return build.built + consumers
    return None
