"""Applies rules in one sweep over the model. What a rewrite builds is looked at next, before the sweep goes on."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import onnx_ir as ir

from hexopt.base.errors import RuleError
from hexopt.graph.annotations import declare_shapes
from hexopt.graph.edit import label, nodes_in, reads
from hexopt.graph.pins import pin
from hexopt.rewrite import auditing
from hexopt.rewrite.builder import Builder, Declined
from hexopt.rewrite.context import Context, NearMiss
from hexopt.rewrite.matching import Match, Matcher, first_root, needed_sources, sources
from hexopt.rewrite.pattern import External, Op, Root, Siblings
from hexopt.rewrite.rule import Rule

# A node that has been rewritten this many times over is taken as proof of rules that never settle.
_LONGEST_LINEAGE = 200
_WHOLE_PATTERN = 10**6  # how far a match has come when only the rule's own conditions are left


class RuleSet:
    """The rules that are on for a model, indexed by the operator at their root."""

    def __init__(self, rules: Iterable[Rule], context: Context) -> None:
        self._context = context
        self._by_root: defaultdict[str | None, list[tuple[Root, Rule, list[frozenset[str]]]]] = defaultdict(list)
        self._has_external = False
        # Siblings match from each of them, and are offered to a rule only once in a sweep.
        self._offered: set[tuple[str, int, ir.Value]] = set()
        for rule in rules:
            for pattern in () if rule.excuse(context.options, context.analysis.opset) else rule.patterns:
                self._has_external |= isinstance(pattern, External)
                root = pattern if isinstance(pattern, External) else first_root(pattern)
                # The rule to explain is tried everywhere, to find out what stops it.
                needs = (
                    [] if isinstance(root, External) or rule.name == context.options.explain else needed_sources(root)
                )
                self._by_root[root.op_type].append((pattern, rule, needs))

    def apply(self) -> bool:
        """Returns whether anything changed."""
        if not self._by_root:
            return False
        if self._has_external:
            declare_shapes(self._context.model, self._context.analysis, everywhere=True)
        self._offered.clear()
        context = self._context
        changed, anywhere = False, self._by_root.get(None, [])
        pending = list(nodes_in(context.model.graph))[::-1]
        while pending:
            node = pending.pop()
            if node.graph is None or not (candidates := self._by_root.get(node.op_type, []) + anywhere):
                continue
            found = sources(node)
            for pattern, rule, needs in candidates:
                if any(map(found.isdisjoint, needs)):
                    continue
                try:
                    built = self._try(rule, pattern, node)
                except Exception as error:
                    auditing.blame(rule, node, error, context.analysis)
                if built is not None:
                    context.observer.changed(rule.name, context.model)
                    # A rule replaces one output at a time, and the node may have more.
                    pending += [node] if len(node.outputs) > 1 and isinstance(pattern, Op) else []
                    pending += reversed(built)
                    changed = True
                    break
        return changed

    def _matches(self, matcher: Matcher, pattern: Root, node: ir.Node) -> Iterable[Match]:
        if not isinstance(pattern, External):
            return matcher.matches(pattern, node)
        matcher.obstacle = (0, "onnxscript finds no match")
        return [] if (found := pattern.find(self._context.model, node)) is None else [Match(*found)]

    def _try(self, rule: Rule, pattern: Root, node: ir.Node) -> list[ir.Node] | None:
        """If the rule fires, the nodes that it built."""
        if isinstance(pattern, Siblings) and (rule.name, id(pattern), node.outputs[0]) in self._offered:
            return None
        context = self._context
        matcher = Matcher(context.analysis)
        for match in self._matches(matcher, pattern, node):
            if isinstance(pattern, Siblings):
                self._offered.update((rule.name, id(pattern), value) for value in match.results)
            build = Builder(match.results, context.editor, context.analysis)
            try:
                self._fire(rule, match, build)
            except Declined as declined:
                matcher.obstacle = (_WHOLE_PATTERN, str(declined))
                continue
            finally:
                build.discard_unused()
            return build.nodes
        if rule.name == context.options.explain:
            miss = NearMiss(*matcher.obstacle, where=f"{node.op_type} node {label(node)!r}")
            context.near_misses[node] = max(miss, context.near_misses.get(node, miss), key=lambda each: each.progress)
        return None

    def _fire(self, rule: Rule, match: Match, build: Builder) -> None:
        context = self._context
        if rule.file is None:
            news = rule.rewrite(build, match.captures)
        else:
            with auditing.time_limit():
                news = rule.rewrite(build, match.captures)
            auditing.check(build, news)
        pairs = [(old, new) for old, new in zip(match.results, news, strict=True) if new is not None and new is not old]
        build.require(pairs, "the rule returned nothing")
        if len(match.results) > 1:
            self._order(build, dict(pairs))
        roots = [node for old, _ in pairs if (node := old.producer())]
        lineage = context.lineage.get(build.anchor, ())
        pins_removed = context.editor.pins_removed
        changes = [context.editor.replace(old, new) for old, new in pairs]
        build.require(any(changes), "the node gives an output its name")
        for old, new in pairs:
            if new.producer() in build.nodes:
                context.analysis.inherit(new, old)
                new.type, new.shape = old.type, old.shape
                if old.name and not new.is_graph_output():  # so that users, and `verify`, can still find the tensor
                    new.name, old.name = old.name, new.name
        # Rewrites that shrink the graph cannot go on forever by themselves.
        if context.editor.discard(old for old, _ in pairs) <= len(build.nodes):
            lineage = (*lineage, rule.name)
        for node in build.nodes:
            node.name, context.lineage[node] = context.editor.fresh_name(f"{rule.name}_"), lineage
            context.model.opset_imports.setdefault(node.domain, build.domains[node.domain])
            if context.editor.pins_removed > pins_removed:
                pin(node)
        context.fired[rule.name] += 1
        for root in roots if rule.name == context.options.explain else ():
            context.near_misses.pop(root, None)
        if len(lineage) > _LONGEST_LINEAGE:
            culprits = ", ".join(dict.fromkeys(lineage[-_LONGEST_LINEAGE // 2 :]))
            raise RuleError(f"these rules rewrite their own results forever: {culprits}; fix one, or --skip it")

    def _order(self, build: Builder, replacements: Mapping[ir.Value, ir.Value]) -> None:
        """New nodes stand before the first root. Move what they read there too, unless it needs a replaced value.

        The same goes for a replacement that the model already had, if it is computed after the value that it replaces.
        """
        editor, late = self._context.editor, set[ir.Node]()

        def is_after(value: ir.Value, node: ir.Node | None) -> bool:
            own = value.producer()
            return bool(own and node and own.graph is node.graph and editor.place(own) >= editor.place(node))

        pending = [value for node in build.nodes for value in reads(node)]
        pending += [new for old, new in replacements.items() if new in replacements or is_after(new, old.producer())]
        while pending:
            value = pending.pop()
            build.require(value not in replacements, "one root depends on another")
            if (node := value.producer()) and node not in late and is_after(value, build.anchor):
                late.add(node)
                pending += reads(node)
        build.require(build.anchor not in late, "one root depends on another")
        for node in sorted(late, key=editor.place):
            editor.move(node, before=build.nodes[0] if build.nodes else build.anchor)
