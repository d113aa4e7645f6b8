"""Applies rules in one sweep over the model. What a rewrite builds is looked at next, before the sweep goes on."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import onnx_ir as ir

from hexopt.base.errors import RuleError
from hexopt.graph.edit import nodes_in, reads
from hexopt.rewrite import auditing
from hexopt.rewrite.builder import Builder, Declined
from hexopt.rewrite.context import Context
from hexopt.rewrite.matching import Match, Matcher, first_root
from hexopt.rewrite.pattern import Op, Siblings, Together
from hexopt.rewrite.rule import Rule

# A node that has been rewritten this many times over is taken as proof of rules that never settle.
_LONGEST_LINEAGE = 200
_WHOLE_PATTERN = 10**6  # how far a match has come when only the rule's own conditions are left


class RuleSet:
    """The rules that are on for a model, indexed by the operator at their root."""

    def __init__(self, rules: Iterable[Rule], context: Context) -> None:
        self._context = context
        self._by_root: defaultdict[str, list[tuple[Op | Together | Siblings, Rule]]] = defaultdict(list)
        for rule in rules:
            for pattern in () if rule.excuse(context.options, context.analysis.opset) else rule.patterns:
                self._by_root[first_root(pattern).op_type].append((pattern, rule))

    def apply(self) -> bool:
        """Returns whether anything changed."""
        changed = False
        pending = [node for node in nodes_in(self._context.model.graph) if node.op_type in self._by_root][::-1]
        while pending:
            node = pending.pop()
            for pattern, rule in self._by_root.get(node.op_type, ()) if node.graph is not None else ():
                if (built := self._try(rule, pattern, node)) is not None:
                    pending += reversed(built)
                    changed = True
                    break
        return changed

    def _try(self, rule: Rule, pattern: Op | Together | Siblings, node: ir.Node) -> list[ir.Node] | None:
        """If the rule fires, the nodes that it built."""
        context = self._context
        matcher = Matcher(context.analysis)
        with auditing.blaming(rule, node):
            for match in matcher.matches(pattern, node):
                build = Builder(match.results, context.editor, context.analysis)
                try:
                    self._fire(rule, match, build)
                except Declined as declined:
                    matcher.obstacle = (_WHOLE_PATTERN, str(declined))
                    continue
                finally:
                    context.editor.discard([*(each.outputs[0] for each in build.nodes), *build.constants])
                return build.nodes
        if rule.name == context.options.explain and matcher.obstacle[0] >= context.near_misses.get(node, (0, ""))[0]:
            context.near_misses[node] = matcher.obstacle
        return None

    def _fire(self, rule: Rule, match: Match, build: Builder) -> None:
        context = self._context
        with auditing.time_limit(rule):
            returned = rule.rewrite(build, match.captures)
        news = (
            returned if isinstance(returned, Sequence) else [returned] * (len(match.results) if returned is None else 1)
        )
        if rule.file is not None:
            auditing.check(build, news)
        pairs = [(old, new) for old, new in zip(match.results, news, strict=True) if new is not None and new is not old]
        build.require(pairs, "the rule returned nothing")
        if len(match.results) > 1:
            self._order(build, {old for old, _ in pairs})
        lineage = (*context.lineage.get(build.anchor, ()), rule.name)
        changes = [context.editor.replace(old, new) for old, new in pairs]
        build.require(any(changes), "the node gives an output its name")
        for old, new in pairs:
            if new.producer() in build.nodes:
                context.analysis.inherit(new, old)
        context.editor.discard(old for old, _ in pairs)
        for node in build.nodes:
            node.name, context.lineage[node] = context.editor.fresh_name(f"{rule.name}_"), lineage
            context.model.opset_imports.setdefault(node.domain, build.domains[node.domain])
        context.fired[rule.name] += 1
        if len(lineage) > _LONGEST_LINEAGE:
            culprits = ", ".join(dict.fromkeys(lineage[-_LONGEST_LINEAGE // 2 :]))
            raise RuleError(f"these rules rewrite their own results forever: {culprits}; fix one, or --skip it")

    def _order(self, build: Builder, replaced: set[ir.Value]) -> None:
        """New nodes stand before the first root. Move what they read there too, unless it needs a replaced value."""
        editor, late, pending = self._context.editor, set[ir.Node](), list(build.nodes)
        while pending:
            for value in reads(pending.pop()):
                build.require(value not in replaced, "one root depends on another")
                node = value.producer()
                if node and node.graph is build.anchor.graph and editor.place(node) >= editor.place(build.anchor):
                    pending += [] if node in late else [node]
                    late.add(node)
        build.require(build.anchor not in late, "one root depends on another")
        for node in sorted(late, key=editor.place):
            editor.move(node, before=build.nodes[0])
