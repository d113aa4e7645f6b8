"""Float32 weights as halves."""

import numpy as np
import onnx_ir as ir

from hexopt.graph.constants import SMALL_BYTES, lazily
from hexopt.graph.edit import Editor

FEWEST_ELEMENTS = 32  # of a constant that is worth narrowing for its own sake


def narrowed(weight: ir.Value, half: ir.DataType, editor: Editor) -> ir.Value:
    """A new constant. A large one is converted whenever it is read, so it is never held beside the original."""
    tensor = weight.const_value
    assert tensor is not None

    def convert(array: np.ndarray) -> np.ndarray:
        with np.errstate(under="ignore", invalid="ignore"):
            return array.astype(half.numpy())

    if tensor.nbytes <= SMALL_BYTES:
        return editor.constant(ir.Tensor(convert(tensor.numpy()), half))
    return editor.constant(lazily(convert, [tensor], half, tensor.shape.numpy()))
