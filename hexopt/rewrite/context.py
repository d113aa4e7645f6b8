"""A model while it is being optimized: what every pass and rule works on."""

from collections import Counter
from dataclasses import dataclass

import onnx_ir as ir

from hexopt.base.options import Options
from hexopt.graph.edit import Editor
from hexopt.graph.shapes import Analysis

_GROWTH = 0.004


@dataclass(frozen=True)
class NearMiss:
    progress: int  # how much of the pattern matched
    reason: str
    where: str


class Context:
    def __init__(self, model: ir.Model, options: Options, editor: Editor) -> None:
        self.model, self.options = model, options
        self.editor = editor
        self.analysis = Analysis(model)
        weights = (value.const_value for value in model.graph.initializers.values())
        # By how much the file may still grow, where that saves work at run time.
        self.spare_bytes = int(
            _GROWTH * sum(each.nbytes for each in weights if each and each.dtype != ir.DataType.STRING)
        )
        self.fired: Counter[str] = Counter()  # how often each pass or rule has changed something
        self.lineage: dict[ir.Node, tuple[str, ...]] = {}  # the rules that led to a node, each rewriting the last's
        self.near_misses: dict[ir.Node, NearMiss] = {}  # of the rule to explain

    def replace(self, old: ir.Value, new: ir.Value) -> bool:
        """Use `new` for `old`, and remove what that leaves dead. Returns whether anything changed."""
        changed = self.editor.replace(old, new)
        self.editor.discard([old, new])
        return changed
