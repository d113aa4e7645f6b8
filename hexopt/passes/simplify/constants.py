"""Constant evaluation: what depends only on weights and static sizes is computed now."""

import warnings

import numpy as np
import onnx_ir as ir

from hexopt.expr.facts import ShapeError
from hexopt.expr.scalar import TYPES
from hexopt.graph.edit import Editor, is_used
from hexopt.graph.shapes import Analysis, constant_of
from hexopt.ops import Unsupported
from hexopt.ops.kind import Kind, kind_of

# A folded result may be this much larger than the constants that folding it frees.
_ALLOWED_GROWTH_BYTES = 1024


def lift_constants(model: ir.Model) -> None:
    """Constant nodes become initializers, so that a constant has one spelling."""
    editor = Editor(model.graph)
    for node in model.graph:
        dense = (node.domain, node.op_type) == ("", "Constant") and "sparse_value" not in node.attributes
        if dense and (tensor := ir.convenience.get_const_tensor(node.outputs[0])) is not None:
            editor.replace(node.outputs[0], editor.constant(tensor))
            model.graph.remove(node, safe=True)


def fold_constants(editor: Editor, analysis: Analysis) -> bool:
    changed = False
    for node in editor.graph:
        # An output that is a constant needs its Identity, to have a name of its own.
        if node.op_type == "Identity" or not any(map(is_used, node.outputs)):
            continue
        arrays = _known_sizes(node, analysis) or _evaluate(node, analysis)
        for value, array in zip(node.outputs, arrays, strict=False):
            editor.replace(value, editor.constant(array))
        if arrays:
            editor.graph.remove(node, safe=True)  # now, so that a weight that only it used counts as freed
            changed = True
    return changed


def _known_sizes(node: ir.Node, analysis: Analysis) -> list[np.ndarray]:
    """The outputs, if shape analysis has found them all to be numbers."""
    arrays = []
    for value in node.outputs:
        values = analysis.values(value)
        if values is None or not all(isinstance(size, int) for size in values):
            return []
        arrays.append(np.array(values, analysis[value].dtype.numpy()).reshape(_static_shape(analysis, value)))
    return arrays


def _static_shape(analysis: Analysis, value: ir.Value) -> list[int]:
    return [extent for extent in analysis[value].shape if isinstance(extent, int)]


def _evaluate(node: ir.Node, analysis: Analysis) -> list[np.ndarray]:
    """The outputs of a node over constants; nothing if they cannot be trusted or would swell the file."""
    inputs = {value: tensor for value in node.inputs if value and (tensor := constant_of(value)) is not None}
    if any(value and value not in inputs for value in node.inputs) or not _is_foldable(node, analysis):
        return []
    wanted = [(analysis[value].dtype, _static_shape(analysis, value)) for value in node.outputs]
    freed = [t for value, t in inputs.items() if not value.is_graph_output() and list(value.consumers()) == [node]]
    growth = sum(dtype.itemsize * np.prod(shape, dtype=float) for dtype, shape in wanted) - sum(t.nbytes for t in freed)
    if growth > _ALLOWED_GROWTH_BYTES:
        return []

    from onnx.reference import ReferenceEvaluator  # slow to import, and most models never get here

    feeds = {value.name or "": tensor.numpy() for value, tensor in inputs.items()}
    try:
        # A warning means an overflow or a division by zero, where NumPy's answer need not be the runtime's.
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            results = ReferenceEvaluator(ir.serde.serialize_node(node), opsets={"": analysis.opset}).run(None, feeds)
    except Exception:  # the evaluator raises all kinds; the node then stays for the runtime to run or refuse
        return []
    arrays = [np.array(result, order="C") for result in results]
    found = [(array.dtype, list(array.shape)) for array in arrays]
    return arrays if found == [(dtype.numpy(), shape) for dtype, shape in wanted] else []


def _is_foldable(node: ir.Node, analysis: Analysis) -> bool:
    """Only operators that hexopt defines: none is random, and tests hold the evaluator to ONNX Runtime on each."""
    if not all(map(analysis.get, node.outputs)):
        return False
    try:
        outputs = analysis.lower(node)
        # The evaluator sums half precision in half precision, and knows only the newest meaning of Softmax.
        return all(output.dtype in TYPES for output in outputs) and kind_of(outputs) < Kind.REDUCTION
    except (Unsupported, ShapeError):
        return False
