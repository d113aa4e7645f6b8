"""The mark of a node that must stay in strict float32. Copies keep it, and a rewrite passes it on."""

import onnx_ir as ir

_KEY = "hexopt.keep_fp32"


def pin(node: ir.Node) -> None:
    node.metadata_props[_KEY] = "1"


def unpin(node: ir.Node) -> None:
    node.metadata_props.pop(_KEY, None)


def is_pinned(node: ir.Node | None) -> bool:
    return node is not None and _KEY in node.metadata_props
