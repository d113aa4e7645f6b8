"""Where a rule nearly matched, and what stopped it."""

from hexopt.rewrite.context import Context
from hexopt.rewrite.rule import Rule

_MOST_SHOWN = 10


def explanation(rule: Rule, context: Context) -> list[str]:
    if excuse := rule.excuse(context.options, context.analysis.opset):
        return [f"{rule.name} is off: {excuse}"]
    misses = sorted(context.near_misses.values(), key=lambda miss: -miss.progress)
    lines = [f"{rule.name} fired {context.fired[rule.name]} time(s)"]
    lines += [f"not at {miss.where}: {miss.reason}" for miss in misses[:_MOST_SHOWN]]
    if len(misses) > _MOST_SHOWN:
        lines.append(f"nor at {len(misses) - _MOST_SHOWN} more nodes, where it came no closer")
    if not misses and not context.fired[rule.name]:
        lines.append("by the time that it ran, the model had no node of the operator at its root")
    return lines
