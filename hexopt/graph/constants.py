"""What counts as a constant, how one is derived from others, and when two nodes compute the same thing."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import onnx_ir as ir

from hexopt.ops import TensorInfo
from hexopt.ops.tensor import may_hold_sizes

RANDOM = frozenset(
    ["Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"]
)

# Reading a constant up to this size costs nothing.
SMALL_BYTES = 1024

_PLAIN = (ir.AttributeType.INT, ir.AttributeType.STRING)
_LISTS = (ir.AttributeType.INTS, ir.AttributeType.STRINGS)


def constant_of(value: ir.Value) -> ir.TensorProtocol | None:
    """The value's contents if they are fixed. An initializer that is also an input is only a default."""
    return None if value.is_graph_input() else value.const_value


def constant_info(tensor: ir.TensorProtocol) -> TensorInfo:
    shape = tuple(tensor.shape.numpy())
    values = tuple(map(int, tensor.numpy().flat)) if may_hold_sizes(tensor.dtype, shape) else None
    return TensorInfo(tensor.dtype, shape, values)


def constants_in(graph: ir.Graph) -> list[tuple[ir.Value, ir.TensorProtocol]]:
    """The initializers that a pass may replace: those that are neither an input nor an output."""
    found = ((value, constant_of(value)) for value in graph.initializers.values() if not value.is_graph_output())
    return [(value, tensor) for value, tensor in found if tensor is not None]


def lazily(
    compute: Callable[..., np.ndarray], tensors: Sequence[ir.TensorProtocol], dtype: ir.DataType, shape: Sequence[int]
) -> ir.TensorProtocol:
    """A tensor that is computed whenever it is read, so that changed weights never pile up in memory."""

    def tensor() -> ir.TensorProtocol:
        return ir.Tensor(np.asarray(compute(*(each.numpy() for each in tensors)), order="C"), dtype)

    return ir.LazyTensor(tensor, dtype, ir.Shape(shape))


def contents_key(tensor: ir.TensorProtocol) -> Hashable:
    """Equal only for tensors with equal bits. A large tensor is not read, and equals only itself."""
    if tensor.dtype == ir.DataType.STRING or tensor.nbytes > SMALL_BYTES:
        return id(tensor)
    return tensor.dtype, tuple(tensor.shape.numpy()), tensor.tobytes()


def operation_key(node: ir.Node) -> Hashable | None:
    """Equal only for nodes that give equal results on equal inputs; None if even one node might not."""
    if node.domain != "" or node.op_type in RANDOM:
        return None
    attributes: set[Hashable] = set()
    for name, attribute in node.attributes.data.items():
        kind, value = attribute.type, attribute.value
        if kind is ir.AttributeType.TENSOR:
            attributes.add((name, contents_key(value)))
        elif kind in (ir.AttributeType.FLOAT, ir.AttributeType.FLOATS):
            attributes.add((name, repr(value)))  # which tells -0.0 from 0.0
        elif kind in _PLAIN or kind in _LISTS:
            attributes.add((name, value if kind in _PLAIN else tuple(value)))
        else:
            return None
    return node.op_type, frozenset(attributes), tuple(bool(value.name) for value in node.outputs)
