"""What must stay in strict float32 in every mode, because rounding there would change shapes."""

import onnx_ir as ir

from hexopt.graph.edit import reads, subgraphs
from hexopt.graph.shapes import Analysis

# The inputs whose values decide the shape of an output.
_DECIDING_INPUTS = {
    **dict.fromkeys(["AffineGrid", "CenterCropPad", "Col2Im", "Compress", "Expand", "OneHot"], slice(1, 2)),
    **dict.fromkeys(["Reshape", "Split", "SplitToSequence", "Tile", "TopK", "Pad", "Upsample"], slice(1, 2)),
    **dict.fromkeys(["DFT", "Resize", "Slice", "STFT"], slice(1, None)),
    **dict.fromkeys(["ConstantOfShape", "NonMaxSuppression", "NonZero", "Range", "Unique"], slice(None)),
    **dict.fromkeys(["BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix"], slice(None)),
}


def nodes_that_decide_sizes(graph: ir.Graph, analysis: Analysis) -> set[ir.Node]:
    pending = [value for node in graph for value in _deciding_inputs(node)]
    found: set[ir.Node] = set()
    while pending:
        value = pending.pop()
        # Arithmetic on sizes is exact, whatever computed the tensor that they are the sizes of.
        if value is None or analysis.values(value) is not None or (node := value.producer()) is None or node in found:
            continue
        found.add(node)
        if node.op_type not in ("Shape", "Size"):
            pending += reads(node)
    return found


def _deciding_inputs(node: ir.Node) -> list[ir.Value | None]:
    if subgraphs(node):  # a condition or a trip count may come from anything that goes in
        return list(reads(node))
    return list(node.inputs[_DECIDING_INPUTS.get(node.op_type, slice(0))])
