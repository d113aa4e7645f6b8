"""What a constant is to the nodes that read it, if it is a weight that may be compressed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from hexopt.graph.edit import is_standard

FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


@dataclass(frozen=True)
class Role:
    """The axes are the constant's own."""

    reader: ir.Node
    depth: int  # that a product sums over, or that runs along the rows of a table
    channels: tuple[int, ...]  # that number its separate sums, or its rows


def roles_of(value: ir.Value, axes: Sequence[int]) -> Iterator[Role | None]:
    """One for each reader, also behind transposes and casts, and None for one to which it is no weight.

    `axes` tells which axis of the constant each one of `value` is.
    """
    if value.is_graph_output():
        yield None
    for node, slot in value.uses():
        if is_standard(node, "Transpose"):
            perm = node.attributes.get_ints("perm") or range(len(axes))[::-1]
            yield from roles_of(node.outputs[0], [axes[axis] for axis in perm])
        elif is_standard(node, "Cast") and node.attributes.get_int("to") in FLOATS:
            yield from roles_of(node.outputs[0], axes)
        else:
            yield role_in(node, slot, axes)


def role_in(node: ir.Node, slot: int, axes: Sequence[int]) -> Role | None:
    attribute, rank = node.attributes.get_int, len(axes)
    match node.domain, node.op_type, slot:
        case "", "MatMul" | "Gemm", 0 | 1 if rank >= 2:
            depth = axes[-1] if bool(attribute(("transA", "transB")[slot], 0)) == (slot == 1) else axes[-2]
            return Role(node, depth, tuple(sorted(set(axes) - {depth})))
        case "", "Conv", 1 if rank >= 3:
            return Role(node, axes[1], (axes[0],))
        case "", "ConvTranspose", 1 if rank >= 3 and attribute("group", 1) == 1:
            return Role(node, axes[0], (axes[1],))
        case "", "Gather", 0 if rank == 2 and attribute("axis", 0) in (0, -2):
            return Role(node, axes[1], (axes[0],))
    return None
