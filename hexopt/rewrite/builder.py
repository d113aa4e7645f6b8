"""What a rule sees of the model, and how it adds to it."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import ArrayLike

from hexopt.expr.index import Shape
from hexopt.graph.constants import constant_of
from hexopt.graph.edit import Editor
from hexopt.graph.parameters import UNKNOWN, input_positions, parameter
from hexopt.graph.pins import is_pinned, pin
from hexopt.graph.shapes import Analysis
from hexopt.ops import TensorInfo


class Declined(Exception):
    """A rule has found that it does not apply. Whatever it has built is removed."""


class Builder:
    """`build.Transpose(x, perm=[1, 0])` adds a node. A question that has no proved answer declines the rewrite."""

    def __init__(self, results: Sequence[ir.Value], editor: Editor, analysis: Analysis) -> None:
        self.results = results  # the values that are being replaced
        self.result = results[0]
        self.opset = analysis.opset
        self.editor, self.analysis = editor, analysis
        self.anchor = min([node for value in results if (node := value.producer()) is not None], key=editor.place)
        self.nodes: list[ir.Node] = []
        self._constants: list[ir.Value] = []
        self.domains: dict[str, int] = {}
        self._is_pinned = all(is_pinned(value.producer()) for value in results)

    def decline(self, reason: str) -> NoReturn:
        raise Declined(reason)

    def require(self, condition: object, reason: str) -> None:
        """`reason` says what is wrong if the condition is false; `--explain` prints it."""
        if not condition:
            self.decline(reason)

    def info(self, value: ir.Value) -> TensorInfo:
        return self.analysis.get(value) or self.decline(f"the type and shape of {value.name!r} are unknown")

    def dtype(self, value: ir.Value) -> ir.DataType:
        return self.info(value).dtype

    def shape(self, value: ir.Value) -> Shape:
        """Each size is an int or a symbolic expression. Two compare equal only if they are proved equal."""
        return self.info(value).shape

    def array(self, value: ir.Value) -> np.ndarray:
        """A constant's contents, which must not be written to."""
        if (tensor := constant_of(value)) is None:
            self.decline(f"{value.name!r} is not a constant")
        return tensor.numpy()

    def parameter(self, value: ir.Value, name: str) -> Any:
        """An attribute or a constant input, by name, of the node that computes `value`."""
        node = value.producer()
        if node is None or (found := parameter(node, name, self.opset)) is UNKNOWN:
            self.decline(f"{name} of {value.name!r} is not a constant")
        return found

    def constant(self, contents: ArrayLike, dtype: ir.DataType | None = None) -> ir.Value:
        """Without a `dtype`, an array keeps its type, Python's ints are int64 and its floats float32."""
        array = np.array(contents, None if dtype is None else dtype.numpy(), order="C")
        if dtype is None and not isinstance(contents, np.ndarray | np.generic) and array.dtype == np.float64:
            array = array.astype(np.float32 if array.size else np.int64)
        return self.stored(array)

    def stored(self, tensor: np.ndarray | ir.TensorProtocol) -> ir.Value:
        """A constant that is neither copied nor read, so it may be lazy."""
        self._constants.append(self.editor.constant(tensor))
        return self._constants[-1]

    def node(
        self, op_type: str, *inputs: Any, domain: str = "", version: int = 1, outputs: int = 1, **parameters: Any
    ) -> Sequence[ir.Value]:
        """Any node. An input that is no value becomes a constant. A parameter that is None is left out, and one that
        this opset takes as an input becomes that input. `version` is the domain's, if the model does not import it."""
        if domain == "" and not onnx.defs.has(op_type, self.opset) and onnx.defs.has(op_type):
            self.decline(f"opset {self.opset} has no {op_type}")
        operands = dict(enumerate(inputs))
        positions = input_positions(op_type, self.opset) if domain == "" else {}
        operands |= {positions[name]: each for name, each in parameters.items() if name in positions}
        attributes = {name: each for name, each in parameters.items() if name not in positions and each is not None}
        given = {position: self._value(each) for position, each in operands.items() if each is not None}
        values = [given.get(position) for position in range(max(given, default=-1) + 1)]
        node = self.editor.insert(self.anchor, op_type, values, attributes, outputs)
        node.domain = domain
        self.adopt(node, version)
        return node.outputs

    def adopt(self, node: ir.Node, version: int) -> None:
        self.nodes.append(node)
        self.domains[node.domain] = version
        self.analysis.visit([node])
        if self._is_pinned:
            pin(node)

    def discard_unused(self) -> None:
        if self.nodes or self._constants:
            self.editor.discard([*(node.outputs[0] for node in self.nodes), *self._constants])

    def like(self, value: ir.Value, *inputs: Any, **changes: Any) -> ir.Value:
        """A node like the one that computes `value`, with other inputs and with some attributes changed."""
        model = value.producer()
        assert model is not None
        return self.node(model.op_type, *inputs, domain=model.domain, **{**model.attributes, **changes})[0]

    def __getattr__(self, op_type: str) -> Callable[..., ir.Value]:
        if not op_type[0].isupper():
            raise AttributeError(f"a builder has no {op_type!r}")
        return lambda *inputs, **parameters: self.node(op_type, *inputs, **parameters)[0]

    def _value(self, operand: Any) -> ir.Value:
        return operand if isinstance(operand, ir.Value) else self.constant(operand)
