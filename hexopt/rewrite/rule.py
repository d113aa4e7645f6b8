"""A rule says what it matches, when it is safe, and what it builds."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from hexopt.graph.edit import Editor
from hexopt.graph.shapes import Analysis
from hexopt.ops import TensorInfo
from hexopt.rewrite.pattern import Captures, Op


class Builder:
    """What a rule sees of the graph, and how it adds to it: `build.Transpose(x, perm=[1, 0])`."""

    def __init__(self, root: ir.Node, editor: Editor, analysis: Analysis) -> None:
        self.root = root
        self.opset = analysis.opset
        self.built: list[ir.Node] = []
        self._editor, self._analysis = editor, analysis

    @property
    def result(self) -> TensorInfo | None:
        """What is proved about the value that is being replaced."""
        return self.info(self.root.outputs[0])

    def info(self, value: ir.Value) -> TensorInfo | None:
        return self._analysis.get(value)

    def ints(self, numbers: Sequence[int]) -> ir.Value:
        return self._editor.constant(np.array(numbers, np.int64))

    def __getattr__(self, op_type: str) -> Callable[..., ir.Value]:
        def build(*inputs: ir.Value, **attributes: Any) -> ir.Value:
            self.built.append(node := self._editor.insert(self.root, op_type, inputs, attributes))
            self._analysis.visit([node])
            return node.outputs[0]

        return build


@dataclass(frozen=True)
class Rule:
    patterns: tuple[Op, ...]
    function: Callable[..., ir.Value | None]

    @property
    def name(self) -> str:
        return self.function.__name__

    def rewrite(self, build: Builder, captures: Captures) -> ir.Value | None:
        """The replacement for the root's first output, or None where the rule is not proved safe."""
        wanted = inspect.signature(self.function).parameters
        return self.function(build, **{name: found for name, found in captures.items() if name in wanted})


def rule(*patterns: Op) -> Callable[[Callable[..., ir.Value | None]], Rule]:
    """Make a rule of a function that takes a `Builder` and, by name, those captures that it needs."""
    return lambda function: Rule(patterns, function)
