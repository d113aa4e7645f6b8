"""A model while it is being optimized: what every pass and rule works on."""

from collections import Counter
from dataclasses import dataclass

import onnx_ir as ir

from hexopt.base.options import Options
from hexopt.graph.edit import Editor
from hexopt.graph.shapes import Analysis
from hexopt.rewrite.observer import Observer

_GROWTH = 0.004
_LEAST_GROWTH_BYTES = 512


def spare_bytes_of(model: ir.Model) -> int:
    """By how much the file may grow, where that saves work at run time."""
    weights = (value.const_value for value in model.graph.initializers.values())
    stored = sum(each.nbytes for each in weights if each and each.dtype != ir.DataType.STRING)
    return max(int(_GROWTH * stored), _LEAST_GROWTH_BYTES)


@dataclass(frozen=True)
class NearMiss:
    progress: int  # how much of the pattern matched
    reason: str
    where: str


class Context:
    def __init__(self, model: ir.Model, options: Options, editor: Editor) -> None:
        self.model, self.options = model, options
        self.editor = editor
        self.observer = Observer()
        self.analysis = Analysis(model)
        self.spare_bytes = spare_bytes_of(model)  # what is left of that allowance
        self.fired: Counter[str] = Counter()  # how often each pass or rule has changed something
        self.lineage: dict[ir.Node, tuple[str, ...]] = {}  # the rules that led to a node, each rewriting the last's
        self.near_misses: dict[ir.Node, NearMiss] = {}  # of the rule to explain
        self.members: dict[ir.Node, tuple[ir.Node, ...]] = {}  # the nodes that each fused node was made of
        self.kept_wide: dict[str, float] = {}  # the tensors that are out of a half type's range, with their peaks

    def replace(self, old: ir.Value, new: ir.Value) -> bool:
        """Use `new` for `old`, and remove what that leaves dead. Returns whether anything changed."""
        changed = self.editor.replace(old, new)
        self.editor.discard([old, new])
        return changed
