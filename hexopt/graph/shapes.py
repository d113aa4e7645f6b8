"""Shape analysis: the type, the symbolic shape and, for sizes, the values of everything in a graph.

It starts from the graph's inputs and constants alone. What the file says about other values may be stale.
"""

import contextlib
from collections.abc import Iterable, Mapping, Sequence

import onnx
import onnx_ir as ir

from hexopt.expr.facts import Facts, ShapeError
from hexopt.expr.size import Size, Symbol
from hexopt.ops import Ambiguous, Tensor, TensorInfo, Unsupported, lower
from hexopt.ops.tensor import LONGEST_LITERAL, may_hold_sizes

# A size that is nested deeper than this is replaced by a new symbol: always true, and it bounds the cost of proofs.
_DEEPEST_SIZE = 6


def constant_of(value: ir.Value) -> ir.TensorProtocol | None:
    """The value's contents if they are fixed. An initializer that is also an input is only a default."""
    return None if value.is_graph_input() else value.const_value


def constant_info(tensor: ir.TensorProtocol) -> TensorInfo:
    shape = tuple(tensor.shape.numpy())
    values = tuple(map(int, tensor.numpy().flat)) if may_hold_sizes(tensor.dtype, shape) else None
    return TensorInfo(tensor.dtype, shape, values)


def is_static(dimension: object) -> bool:
    """Whether a declared dimension is a number. Some exporters write -1 for "unknown"."""
    return isinstance(dimension, int) and dimension >= 0


def opset_of(model: ir.Model) -> int:
    return model.opset_imports.get("", model.opset_imports.get("ai.onnx", 0))


class Analysis:
    def __init__(self, model: ir.Model, facts: Facts | None = None) -> None:
        self.facts = facts or Facts()
        self.opset = opset_of(model)
        self.origins: dict[Symbol, tuple[ir.Value, int]] = {}  # the axis that each symbol is the length of
        self._infos: dict[ir.Value, TensorInfo] = {}
        self._named: dict[str, Symbol] = {}
        for value in model.graph.inputs:
            if isinstance(value.type, ir.TensorType) and value.shape is not None:
                self._record(value, value.type.dtype, [self._declared(value, axis) for axis in range(len(value.shape))])
        self.visit(model.graph)

    def get(self, value: ir.Value) -> TensorInfo | None:
        """None if the value is no tensor, or not even its rank is known."""
        if value not in self._infos and (tensor := constant_of(value)) is not None:
            self._infos[value] = constant_info(tensor)
        return self._infos.get(value)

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
        return lower(node, self.tensor, self.opset, self.facts)

    def visit(self, nodes: Iterable[ir.Node]) -> None:
        """Analyze nodes, in order, whose inputs have been analyzed."""
        for node in nodes:
            with contextlib.suppress(Ambiguous, ShapeError):
                try:
                    infos = [tensor.info for tensor in self.lower(node)]
                except Ambiguous:
                    raise
                except Unsupported:
                    self._visit_opaque(node)
                else:
                    for value, info in zip(node.outputs, infos, strict=True):
                        self._record(value, info.dtype, info.shape, info.values)

    def _record(
        self, value: ir.Value, dtype: ir.DataType, shape: Sequence[Size | None], values: tuple[Size, ...] | None = None
    ) -> None:
        def shallow(size: Size) -> bool:
            return isinstance(size, int) or size.depth <= _DEEPEST_SIZE

        extents = tuple(s if s is not None and shallow(s) else self._fresh(value, a) for a, s in enumerate(shape))
        self._infos[value] = TensorInfo(dtype, extents, values if all(map(shallow, values or ())) else None)

    def _fresh(self, value: ir.Value, axis: int, name: str | None = None) -> Symbol:
        symbol = Symbol(name or f"size{len(self.origins)}")
        self.origins[symbol] = (value, axis)
        return symbol

    def _declared(self, value: ir.Value, axis: int) -> Size | None:
        assert value.shape is not None
        dimension = value.shape[axis]
        if isinstance(dimension, int):
            return dimension if is_static(dimension) else None
        name = dimension.value
        # Exporters write these for any unknown size, without meaning that two of them are equal.
        if name is None or name.lower() in ("", "?", "*", "-1", "none", "unk", "unknown"):
            return None
        if name not in self._named:
            self._named[name] = self._fresh(value, axis, name)
        return self._named[name]

    def _visit_opaque(self, node: ir.Node) -> None:
        if node.domain != "" or not onnx.defs.has(node.op_type, self.opset):
            return
        if node.op_type == "If":
            self._visit_branches(node)
        elif not any(attribute.type is ir.AttributeType.GRAPH for attribute in node.attributes.values()):
            self._ask_onnx(node)

    def _visit_branches(self, node: ir.Node) -> None:
        branches = [attribute.as_graph() for attribute in node.attributes.values()]
        outside = set(self.origins)
        for branch in branches:
            self.visit(branch)
        for value, *results in zip(node.outputs, *(branch.outputs for branch in branches), strict=False):
            a, b = map(self.get, results)
            if a and b and a.dtype == b.dtype and len(a.shape) == len(b.shape):
                # A size that divides by another is safe to compute only inside its branch.
                plain = [s if isinstance(s, int) or (not s.depth and s.symbols <= outside) else None for s in a.shape]
                self._record(value, a.dtype, [s if s == t else None for s, t in zip(plain, b.shape, strict=True)])

    def _ask_onnx(self, node: ir.Node) -> None:
        """ONNX's own inference, for an operator that hexopt does not define."""
        inputs = {value.name or "": value for value in node.inputs if value is not None}
        if any(self.get(value) is None for value in inputs.values()):
            return
        labels = {size: f"size{n}" for n, size in enumerate({s: 0 for v in inputs.values() for s in self[v].shape})}
        types = {name: _type_proto(self[value], labels) for name, value in inputs.items()}
        data = {
            name: ir.serde.serialize_tensor(tensor)
            for name, value in inputs.items()
            if (tensor := constant_of(value)) is not None and tensor.size <= LONGEST_LITERAL
        }
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        imports = [onnx.helper.make_opsetid("", self.opset)]
        try:
            found = onnx.shape_inference.infer_node_outputs(
                schema, ir.serde.serialize_node(node), types, data, opset_imports=imports
            )
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            return
        sizes = {label: size for size, label in labels.items()}
        # Where a size comes from rounding, ONNX's answer has not always been ONNX Runtime's.
        rounded = node.attributes.get_int("ceil_mode") or node.op_type in ("Resize", "Upsample", "Range")
        for value in node.outputs:
            if value.name in found and (tensor_type := found[value.name].tensor_type).HasField("shape"):
                shape = [d.dim_value if d.dim_value > 0 else sizes.get(d.dim_param) for d in tensor_type.shape.dim]
                if tensor_type.elem_type:
                    self._record(value, ir.DataType(tensor_type.elem_type), [None if rounded else s for s in shape])


def _type_proto(info: TensorInfo, labels: Mapping[Size, str]) -> onnx.TypeProto:
    shape = [size if isinstance(size, int) else labels[size] for size in info.shape]
    return onnx.helper.make_tensor_type_proto(info.dtype, shape)
