"""A graph of ONNX Runtime's, rebuilt as an onnx_ir model."""

import math
from ctypes import c_bool, c_char_p, c_int64, c_size_t
from typing import Self

import onnx_ir as ir

from hexopt.ep import ort_api
from hexopt.ep.ort_api import Handle
from hexopt.ep.ort_values import TensorView, holds_numbers, read_attribute, read_value
from hexopt.graph import fused

# A constant with more elements than this stays in ONNX Runtime's memory.
MOST_COPIED_ELEMENTS = 1024


class OrtGraph:
    """A context manager: the model's large constants can be read only inside it.

    With a fused node, the model has that node's inputs and outputs, in its order. Otherwise it has the graph's, and
    then whatever it reads from an outer scope. An initializer that a caller may override is an input like any other.
    Without its nodes, the model has only those and its constants.
    """

    def __init__(self, graph: Handle, fused_node: Handle | None = None, *, with_nodes: bool = True) -> None:
        self._values: dict[str, ir.Value] = {}
        self._is_open = True
        self._graph = ir.Graph(
            [], [], nodes=[], opset_imports=_read_opsets(graph), name=ort_api.get_text("Graph_GetName", graph)
        )
        self.model = ir.Model(self._graph, ir_version=ort_api.get(c_int64, "Graph_GetOnnxIRVersion", graph))
        self.handles: dict[ir.Node, Handle] = {}
        self.numbers: dict[ir.Node, int] = {}
        self.taken: dict[ir.Node, str] = {}  # the provider of each node that has one

        owner_type, owner = ("Node", fused_node) if fused_node else ("Graph", graph)
        for value in ort_api.get_list(owner_type, "Inputs", owner):
            self._use(value)
        outputs = ort_api.get_list(owner_type, "Outputs", owner)
        if with_nodes:
            for node in ort_api.get_list("Graph", "Nodes", graph):
                self._add_node(node)
        else:
            for value in ort_api.get_list("Graph", "Initializers", graph):
                self._use(value)
            for value in outputs:
                self._define(value)
        # ONNX Runtime lists the nodes in an order of its own. They are numbered in the file's, which `plan` reports.
        self._graph.extend(sorted(self._graph, key=self.numbers.__getitem__))
        self._graph.sort()
        # Once a process has loaded the custom op library, ONNX Runtime gives every model a made-up version of it.
        if all(node.domain != fused.DOMAIN for node in self._graph):
            self._graph.opset_imports.pop(fused.DOMAIN, None)
        self._graph.outputs.extend(map(self._use, outputs))

    @staticmethod
    def numbers_in(graph: Handle) -> frozenset[int]:
        """A partition's nodes have the numbers that they had in the whole."""
        return frozenset(map(_number_of, ort_api.get_list("Graph", "Nodes", graph)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_open = False

    def _add_node(self, handle: Handle) -> None:
        inputs = ort_api.get_list("Node", "Inputs", handle) + ort_api.get_list("Node", "ImplicitInputs", handle)
        attributes = {each: read_attribute(each) for each in ort_api.get_list("Node", "Attributes", handle)}
        outputs = [self._define(value) for value in ort_api.get_list("Node", "Outputs", handle)]
        # A node that a provider already has goes in that provider's domain, where no operator is known.
        provider = ort_api.get_text("Node_GetEpName", handle)
        node = ir.Node(
            provider or ort_api.get_text("Node_GetDomain", handle),
            ort_api.get_text("Node_GetOperatorType", handle),
            [self._use(value) if value else None for value in inputs],
            [attribute for attribute in attributes.values() if attribute is not None],
            outputs=outputs,
            name=ort_api.get_text("Node_GetName", handle) or next((each.name for each in outputs if each.name), None),
        )
        self._graph.append(node)
        self.handles[node], self.numbers[node] = handle, _number_of(handle)
        if provider:
            self.taken[node] = provider
        for hidden in (each for each, attribute in attributes.items() if attribute is None):
            node.meta["hidden_attribute"] = ort_api.get_text("OpAttr_GetName", hidden)

    def _define(self, handle: Handle) -> ir.Value:
        if not handle:
            return ir.Value(name="")
        name = ort_api.get_text("GetValueInfoName", handle)
        try:
            value = read_value(name, ort_api.get_handle("GetValueInfoTypeInfo", handle))
        except ort_api.OrtError:  # it has no type
            value = ir.Value(name=name)
        self._values[name] = value
        return value

    def _use(self, handle: Handle) -> ir.Value:
        """Nodes come in topological order, so a value that is not known yet comes from outside the graph."""
        known = self._values.get(ort_api.get_text("GetValueInfoName", handle))
        if known is not None:
            return known
        value = self._define(handle)
        if holds_numbers(value.dtype) and ort_api.get(c_bool, "ValueInfo_IsConstantInitializer", handle):
            view = TensorView.of(ort_api.get_handle("ValueInfo_GetInitializerValue", handle))
            value.const_value, value.shape = self._constant(value.name, view), ir.Shape(view.shape)
            self._graph.register_initializer(value)
        else:
            value.meta["has_default"] = ort_api.get(c_bool, "ValueInfo_IsOptionalGraphInput", handle)
            self._graph.inputs.append(value)
        return value

    def _constant(self, name: str | None, view: TensorView) -> ir.TensorProtocol:
        if math.prod(view.shape) <= MOST_COPIED_ELEMENTS:
            return view.tensor(name, copy=True)

        def borrow() -> ir.TensorProtocol:
            if not self._is_open:
                raise RuntimeError(f"constant {name!r} was read after ONNX Runtime took its memory back")
            return view.tensor(name, copy=False)

        return ir.LazyTensor(borrow, view.dtype, ir.Shape(view.shape), name=name)


def _number_of(node: Handle) -> int:
    return int(ort_api.get(c_size_t, "Node_GetId", node))


def _read_opsets(graph: Handle) -> dict[str, int]:
    length = ort_api.get(c_size_t, "Graph_GetNumOperatorSets", graph)
    domains, versions = (c_char_p * length)(), (c_int64 * length)()
    ort_api.call("Graph_GetOperatorSets", graph, domains, versions, length)
    return dict(zip(map(ort_api.decode, domains), versions, strict=True))
