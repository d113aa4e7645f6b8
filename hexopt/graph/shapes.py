"""Shape analysis: the type, the symbolic shape and, for sizes, the values of everything in a model.

It starts from the inputs and the constants alone, since what the file says about other values may be stale. What it
proves holds for every run that the model accepts.
"""

import copy
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Self

import onnx
import onnx_ir as ir

from hexopt.expr.facts import Facts, ShapeError
from hexopt.expr.size import Size, Symbol, Symbolic
from hexopt.graph import fused, onnx_inference
from hexopt.graph.constants import constant_info, constant_of, contents_key, operation_key
from hexopt.graph.edit import subgraphs, values_in
from hexopt.graph.limits import check_rank
from hexopt.graph.onnx_inference import Outline
from hexopt.ops import Ambiguous, Tensor, TensorInfo, Unsupported
from hexopt.ops.tensor import LONGEST_LITERAL

# A size that is nested deeper than this is replaced by a new symbol: always true, and it bounds the cost of proofs.
_DEEPEST_SIZE = 6
_MOST_TERMS = 16

# Exporters write these for any unknown size, without meaning that two of them are equal.
_PLACEHOLDERS = ("", "?", "*", "-1", "none", "unk", "unknown")

Axis = tuple[ir.Value, int]


def opset_of(model: ir.Model) -> int:
    return model.opset_imports.get("", model.opset_imports.get("ai.onnx", 0))


def name_in(dimension: int | ir.SymbolicDim) -> str | None:
    """The name of a declared dimension, if it has a real one."""
    name = None if isinstance(dimension, int) else dimension.value
    return None if name is None or name.lower() in _PLACEHOLDERS else name


class _Invalid(list[Outline | None]):
    """The outputs of a node that is proved to fail."""


class Analysis:
    def __init__(self, model: ir.Model) -> None:
        self.facts = Facts()
        self.opset = opset_of(model)
        self.origins: dict[Symbol, Axis] = {}  # the axis that each symbol is the length of
        self._graph = model.graph
        self._symbols: dict[Axis, Symbol] = {}
        self._named: dict[str, Symbol] = {}
        self._infos: dict[ir.Value, TensorInfo] = {}
        self._constants: dict[ir.Value, TensorInfo] = {}
        self._contents: dict[ir.Value | None, Hashable] = {}  # of constants that may decide a shape: scales, counts
        self._inherited: dict[ir.Value, TensorInfo] = {}
        self._known: dict[Hashable, list[Outline | None]] = {}  # layers repeat, and so do rounds of rewriting
        self._invalid_nodes = 0
        self._positive: set[Axis] = set()
        self.refresh()
        # A Reshape that fails on an empty axis proves that the axis is never empty, before that node and after.
        if learnt := {symbol for condition in self.facts.assumed for symbol in condition.positive_symbols}:
            self._positive = {self.origins.pop(symbol) for symbol in learnt}
            self._symbols = {axis: symbol for axis, symbol in self._symbols.items() if symbol not in learnt}
            self._named = {name: symbol for name, symbol in self._named.items() if symbol not in learnt}
            self.refresh()

    def under(self, facts: Facts) -> Self:
        """The same model analyzed with other answers to questions about sizes."""
        other = copy.copy(self)
        other.facts, other._known = facts, {}
        other.refresh()
        return other

    def refresh(self) -> None:
        """Analyze the model as it is now."""
        self._infos = {}
        self.facts.assumed.clear()
        for value in self._graph.inputs:
            if isinstance(value.type, ir.TensorType) and value.shape is not None:
                shape = [self._declared(value, axis, each) for axis, each in enumerate(value.shape)]
                self._record(value, Outline(value.type.dtype, shape))
        self.visit(self._graph)

    def get(self, value: ir.Value) -> TensorInfo | None:
        """None if the value is no tensor, or not even its rank is known."""
        if (info := self._infos.get(value) or self._constants.get(value)) is None:
            if (tensor := constant_of(value)) is None:
                return None
            info = self._constants[value] = constant_info(tensor)
            if len(info.shape) <= 1 and tensor.size <= LONGEST_LITERAL:
                self._contents[value] = contents_key(tensor)
        return info

    def __getitem__(self, value: ir.Value) -> TensorInfo:
        info = self.get(value)
        assert info is not None, f"nothing is known of {value.name}"
        return info

    def values(self, value: ir.Value) -> tuple[Size, ...] | None:
        return None if (info := self.get(value)) is None else info.values

    def name_of(self, size: Size) -> str | None:
        """What the model calls a size, if it is one of the named dimensions of its inputs."""
        return size.name if isinstance(size, Symbol) and self._named.get(size.name) is size else None

    def tensor(self, value: ir.Value) -> Tensor:
        if (info := self.get(value)) is None:
            raise Unsupported("the rank of an input is unknown")
        return Tensor.described(self.facts, info)

    def lower(self, node: ir.Node) -> Sequence[Tensor]:
        """The node's outputs over what is known of its inputs. Raises as `ops.lower` does."""
        return fused.lower_any(node, self.tensor, self.opset, self.facts)

    def inherit(self, new: ir.Value, old: ir.Value) -> None:
        """A new node's result replaces `old`, so what was known of that still holds, whatever the operator is."""
        if (info := self.get(old)) is not None:
            self._infos[new] = self._inherited[new] = info

    def visit(self, nodes: Iterable[ir.Node]) -> None:
        """Analyze nodes, in order, whose inputs have been analyzed."""
        for node in nodes:
            outlines = self._outlines(node)
            self._invalid_nodes += isinstance(outlines, _Invalid)
            for value, outline in zip(node.outputs, outlines, strict=True):
                if outline is None and (info := self._inherited.get(value)) is not None:
                    outline = self._portable(info)
                self._record(value, outline)

    def _outlines(self, node: ir.Node) -> Sequence[Outline | None]:
        if bodies := subgraphs(node):
            assumed = len(self.facts.assumed)
            outlines = self._through_control_flow(node, bodies)
            del self.facts.assumed[assumed:]  # a body need not run
            return [*outlines, *[None] * len(node.outputs)][: len(node.outputs)]
        if (operation := fused.body_of(node) if node.domain == fused.DOMAIN else operation_key(node)) is None:
            return self._infer(node)
        operands = tuple(value and self.get(value) for value in node.inputs)
        key = (operation, operands, *map(self._contents.get, node.inputs))
        if (known := self._known.get(key)) is None:
            known = self._known[key] = self._infer(node)
        return known

    def _infer(self, node: ir.Node) -> list[Outline | None]:
        infos = {value: self.get(value) for value in node.inputs if value is not None}
        is_standard = node.domain == "" and onnx.defs.has(node.op_type, self.opset)
        if not all(infos.values()) or not (is_standard or node.domain == fused.DOMAIN):
            return [None] * len(node.outputs)
        try:
            return [Outline(each.dtype, each.shape, each.info.values) for each in self.lower(node)]
        except Ambiguous:
            return [None] * len(node.outputs)
        except ShapeError:
            return _Invalid([None] * len(node.outputs))
        except Unsupported:
            if not is_standard:
                return [None] * len(node.outputs)
            short = {value: value.const_value for value in infos if value in self._contents and value.const_value}
            return onnx_inference.infer(node, {value: self[value] for value in infos}, short, self.opset)

    def _record(self, value: ir.Value, outline: Outline | None) -> None:
        if outline is None:
            self._infos.pop(value, None)
            return
        check_rank(value.name, len(outline.shape))
        shape = tuple(
            s if s is not None and _is_simple(s) else self._symbol(value, a) for a, s in enumerate(outline.shape)
        )
        values = outline.values if all(map(_is_simple, outline.values or ())) else None
        self._infos[value] = TensorInfo(outline.dtype, shape, values)

    def _symbol(self, value: ir.Value, axis: int, name: str | None = None) -> Symbol:
        if (symbol := self._symbols.get((value, axis))) is None:
            least = int((value, axis) in self._positive)
            symbol = self._symbols[value, axis] = Symbol(name or f"size{len(self.origins)}", (least, math.inf))
            self.origins[symbol] = (value, axis)
        return symbol

    def _declared(self, value: ir.Value, axis: int, dimension: int | ir.SymbolicDim) -> Size | None:
        if isinstance(dimension, int):
            return dimension if dimension >= 0 else None
        if (name := name_in(dimension)) is None:
            return None
        if name not in self._named:
            self._named[name] = self._symbol(value, axis, name)
        return self._named[name]

    def _portable(self, known: Outline | TensorInfo) -> Outline:
        """With only the sizes that can be computed anywhere in the model, without dividing."""

        def is_of_inputs(size: Size | None) -> bool:
            if not isinstance(size, Symbolic):
                return True
            return not size.depth and all(self.origins[symbol][0] in self._graph.inputs for symbol in size.symbols)

        return Outline(known.dtype, [size if is_of_inputs(size) else None for size in known.shape])

    def _through_control_flow(self, node: ir.Node, bodies: list[ir.Graph]) -> list[Outline | None]:
        given = [None if value is None else self.get(value) for value in node.inputs]
        if node.op_identifier() == ("", "Loop", ""):
            # A body may take its counter and its condition as scalars or as vectors, so their ranks are left unknown.
            return self._through_loop(bodies[0], bodies[0].inputs[2:], bodies[0].outputs[1:], given[2:])
        if node.op_identifier() == ("", "Scan", "") and self.opset >= 9:
            scanned = node.attributes.get_int("num_scan_inputs", 0)
            axes = node.attributes.get_ints("scan_input_axes") or [0] * scanned
            for value, info, axis in zip(bodies[0].inputs[-scanned:], given[-scanned:], axes, strict=False):
                if info and info.shape:
                    kept = [size for at, size in enumerate(info.shape) if at != axis % len(info.shape)]
                    self._record(value, Outline(info.dtype, kept))
            return self._through_loop(bodies[0], bodies[0].inputs, bodies[0].outputs, given[:-scanned])
        for body in bodies:
            self._visit_body(body)
        if node.op_identifier() != ("", "If", ""):
            return []
        results = zip(*([self.get(value) for value in body.outputs] for body in bodies), strict=False)
        merged = [_merge(a and Outline(a.dtype, a.shape), b) for a, b in results]
        return [each and self._portable(each) for each in merged]

    def _visit_body(self, body: ir.Graph) -> None:
        """A body that would fail may never run. If its sizes were folded, a runtime would refuse the whole model."""
        before = self._invalid_nodes
        self.visit(body)
        if self._invalid_nodes > before:
            for value in values_in(body):
                self._infos.pop(value, None)
        self._invalid_nodes = before

    def _through_loop(
        self, body: ir.Graph, taken: Sequence[ir.Value], passed: Sequence[ir.Value], first: Sequence[TensorInfo | None]
    ) -> list[Outline | None]:
        """Assumes that what is carried keeps its shape, and gives up each size that the body does not keep."""
        carried = [None if info is None else Outline(info.dtype, info.shape) for info in first]
        while True:
            for value, outline in zip(taken, carried, strict=False):
                self._record(value, outline)
            self._visit_body(body)
            merged = [_merge(outline, self.get(value)) for outline, value in zip(carried, passed, strict=False)]
            if merged == carried:
                return merged
            carried = merged


def _is_simple(size: Size) -> bool:
    return isinstance(size, int) or (size.depth <= _DEEPEST_SIZE and len(size.terms) <= _MOST_TERMS)


def _merge(a: Outline | None, b: TensorInfo | None) -> Outline | None:
    """What is true of both."""
    if a is None or b is None or a.dtype != b.dtype or len(a.shape) != len(b.shape):
        return None
    return Outline(
        a.dtype, tuple(size if size == other else None for size, other in zip(a.shape, b.shape, strict=True))
    )
