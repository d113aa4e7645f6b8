"""Constant evaluation, within a budget for how much the file may grow."""

import math
from collections.abc import Hashable

import numpy as np
import onnx_ir as ir

from hexopt.expr.scalar import NIBBLES, TYPES, computed_as
from hexopt.graph.constants import SMALL_BYTES, constant_of, contents_key, lazily
from hexopt.graph.edit import Editor, is_standard, is_unshared, nodes_in, subgraphs
from hexopt.ops import TensorInfo
from hexopt.passes.simplify.evaluation import can_evaluate, evaluate, rearrangement
from hexopt.rewrite.context import Context

NODE_BYTES = 40  # about what a node takes in a file, and so what folding it may add
_LARGEST_TEMPORARY_BYTES = 2**27  # of the results that are not stored, but may lead to a small one
_DEEPEST_TEMPORARY = 100
_LONGEST_UNSIZED = _LARGEST_TEMPORARY_BYTES // 8


def lift_constants(editor: Editor) -> None:
    """Every constant becomes an initializer of the main graph, so that it has one spelling."""
    lifted: dict[Hashable, ir.Value] = {}

    def lift(value: ir.Value, tensor: ir.TensorProtocol) -> None:
        if (key := contents_key(tensor)) not in lifted:
            lifted[key] = editor.constant(_unpacked(tensor))
        editor.replace(value, lifted[key])
        editor.discard([value])

    for node in list(nodes_in(editor.graph)):
        for subgraph in subgraphs(node):
            for value in list(subgraph.initializers.values()):
                if (tensor := constant_of(value)) is not None and not value.is_graph_output():
                    lift(value, tensor)
        dense = is_standard(node, "Constant") and "sparse_value" not in node.attributes
        if dense and (tensor := ir.convenience.get_const_tensor(node.outputs[0])) is not None:
            lift(node.outputs[0], tensor)


def _unpacked(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    """A small tensor is read again and again, and a protobuf would be decoded each time."""
    return ir.Tensor(tensor.numpy(), tensor.dtype) if tensor.dtype in TYPES and tensor.nbytes <= SMALL_BYTES else tensor


def fold_constants(context: Context) -> int:
    """What depends only on weights and static sizes becomes a constant, unless that would swell the file."""
    return _Folder(context).run()


def _static(info: TensorInfo) -> list[int]:
    return [extent for extent in info.shape if isinstance(extent, int)]


def _bytes(info: TensorInfo) -> float:
    static = _static(info)
    return math.prod(static) * info.dtype.itemsize if len(static) == len(info.shape) else math.inf


class _Folder:
    def __init__(self, context: Context) -> None:
        self._context, self._analysis = context, context.analysis
        self._unstored: dict[ir.Value, ir.Node] = {}  # results that depend only on constants, but are too large
        self._depths: dict[ir.Value | None, int] = {}  # of each unstored result, in nodes
        self._computed: dict[ir.Node, list[ir.TensorProtocol]] = {}  # those that a small result has needed
        self._room: float = _LARGEST_TEMPORARY_BYTES  # for more of them
        self._changed: set[ir.Value] = set()  # values of which more is known than when the sweep began

    def run(self) -> int:
        folded = 0
        for node in nodes_in(self._context.model.graph):
            if self._changed.intersection(node.inputs):
                before = list(map(self._analysis.get, node.outputs))
                self._analysis.visit([node])
                self._changed.update(
                    v for v, was in zip(node.outputs, before, strict=True) if self._analysis.get(v) != was
                )
            # An output that is a constant needs its Identity, to have a name of its own.
            if is_standard(node, "Identity") or not (tensors := self._known_sizes(node) or self._affordable(node)):
                continue
            for value, tensor in zip(node.outputs, tensors, strict=True):
                self._changed.add(constant := self._context.editor.constant(tensor))
                self._context.replace(value, constant)
            folded += 1
        return folded

    def _known_sizes(self, node: ir.Node) -> list[ir.TensorProtocol]:
        """The outputs, if shape analysis has found them all to be numbers."""
        tensors: list[ir.TensorProtocol] = []
        for info in map(self._analysis.get, node.outputs):
            if info is None or info.values is None or not all(isinstance(size, int) for size in info.values):
                return []
            tensors.append(ir.Tensor(np.array(info.values, info.dtype.numpy()).reshape(_static(info))))
        return tensors

    def _affordable(self, node: ir.Node) -> list[ir.TensorProtocol]:
        inputs = [value for value in node.inputs if value is not None]
        if not all(constant_of(value) is not None or value in self._unstored for value in inputs):
            return []
        types = TYPES.union(NIBBLES) if node.op_type == "Transpose" else TYPES
        infos = [info for info in map(self._analysis.get, node.outputs) if info and info.dtype in types]
        if len(infos) < len(node.outputs) or not can_evaluate(node, self._analysis.opset):
            return []
        sized = math.isfinite(needed := sum(map(_bytes, infos)))
        if not sized and not self._is_short(node):
            return []
        allowed = self._freed(node) + self._context.spare_bytes
        if sized and needed > allowed:
            depth = 1 + max((self._depths.get(value, 0) for value in node.inputs), default=0)
            if needed <= self._room and depth <= _DEEPEST_TEMPORARY:
                self._room -= needed
                self._unstored.update(dict.fromkeys(node.outputs, node))
                self._depths.update(dict.fromkeys(node.outputs, depth))
            return []
        tensors = self._results(node)
        growth = sum(tensor.nbytes for tensor in tensors) - self._freed(node)
        if growth > self._context.spare_bytes:
            return []
        self._context.spare_bytes -= max(growth, 0) if tensors else 0
        return tensors

    def _is_short(self, node: ir.Node) -> bool:
        """Whether a result whose size shows only once it is computed is sure to fit in memory."""
        tensors = [tensor for value in node.inputs if value and (tensor := constant_of(value)) is not None]
        if len(tensors) < len(node.inputs):
            return False
        if node.op_type == "Range" and [tensor.size for tensor in tensors] == [1, 1, 1]:
            start, limit, delta = (float(tensor.numpy().item()) for tensor in tensors)
            return abs(limit - start) <= abs(delta) * _LONGEST_UNSIZED
        if node.op_type == "Einsum":
            return math.prod(tensor.size for tensor in tensors) <= _LONGEST_UNSIZED
        return node.op_type in ("Compress", "NonZero")

    def _freed(self, node: ir.Node) -> int:
        """The bytes that leave the file with this node."""
        freed = NODE_BYTES
        for value in set(node.inputs):
            if value and is_unshared(value):
                tensor = constant_of(value)
                freed += self._freed(self._unstored[value]) if tensor is None else tensor.nbytes
        return freed

    def _tensor(self, value: ir.Value) -> ir.TensorProtocol:
        if (tensor := constant_of(value)) is not None:
            return tensor
        if (node := self._unstored[value]) not in self._computed:
            self._computed[node] = self._results(node)
        if not (results := self._computed[node]):
            raise LookupError(value)
        return results[value.index() or 0]

    def _results(self, node: ir.Node) -> list[ir.TensorProtocol]:
        infos, opset = [self._analysis[value] for value in node.outputs], self._analysis.opset
        try:
            tensors = {value: self._tensor(value) for value in node.inputs if value is not None}
        except LookupError:
            return []
        if move := rearrangement(node, shape := _static(infos[0]), opset):
            moved = lazily(move, [tensors[value] for value in node.inputs if value], infos[0].dtype, shape)
            return [moved if moved.nbytes > SMALL_BYTES else ir.Tensor(moved.numpy())]
        arrays = evaluate(node, [None if value is None else tensors[value].numpy() for value in node.inputs], opset)
        results: list[ir.TensorProtocol] = []
        for array, info in zip(arrays or (), infos, strict=False):
            sizes = zip(array.shape, info.shape, strict=False)
            fits = array.ndim == len(info.shape) and all(a == b for a, b in sizes if isinstance(b, int))
            if fits and array.dtype in (info.dtype.numpy(), computed_as(info.dtype).numpy()):
                with np.errstate(over="ignore"):
                    narrowed = array.astype(info.dtype.numpy(), copy=False)
                # A runtime may carry half precision as float32 from node to node, where this would not overflow.
                if narrowed is array or np.array_equal(np.isinf(array), np.isinf(narrowed)):
                    results.append(ir.Tensor(narrowed, info.dtype))
        return results if len(results) == len(infos) else []
