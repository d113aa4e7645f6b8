"""A fused node as a custom op: which providers have one, and the node as ONNX Runtime describes it to a kernel."""

from collections.abc import Iterator
from ctypes import byref, c_int, c_size_t, c_void_p

import onnx_ir as ir

from hexopt.ep import bridge, ort_api
from hexopt.ep.device import open_device
from hexopt.ep.ort_api import Handle
from hexopt.ep.ort_values import TensorView, read_value
from hexopt.ep.sequence import Sequence
from hexopt.graph.fused import ATTRIBUTES, DOMAIN, IR_VERSION, OP_TYPES, VERSION, body_of

# The kind of device that each provider's memory is on. Registering an op stops ONNX Runtime from inlining its
# function, so the CPU provider needs a kernel too.
PROVIDERS = {"CPUExecutionProvider": None, "CUDAExecutionProvider": "cuda"}

MEMORY_TYPE_DEFAULT = 0


def define_ops(provider: str, device_kind: str | None) -> None:
    kind = device_kind.encode() if device_kind else None
    for op_type in OP_TYPES:
        bridge.checked(bridge.library().hexopt_define_op(DOMAIN.encode(), op_type.encode(), provider.encode(), kind))


class KernelNode:
    """The node behind an OrtKernelInfo."""

    def __init__(self, info: Handle) -> None:
        self._info = info
        self._names: set[str] = set()
        attributes = {name: self._text("KernelInfoGetAttribute_string", name.encode()) for name in ATTRIBUTES}
        self.inputs = list(self._values("Input"))
        self.node = ir.Node(
            DOMAIN,
            self._text("KernelInfo_GetOperatorType"),
            self.inputs,
            [ir.AttrString(name, text) for name, text in attributes.items()],
            outputs=list(self._values("Output")),
            name=self._text("KernelInfo_GetNodeName") or None,
        )
        self.body = body_of(self.node)

    def constant(self, position: int) -> TensorView | None:
        """The input's value if it is a constant. For the CPU provider only, where it is in host memory."""
        is_constant, value = c_int(), c_void_p()
        ort_api.call("KernelInfoGetConstantInput_tensor", self._info, position, byref(is_constant), byref(value))
        return TensorView.of(Handle(value.value)) if is_constant and value.value else None

    def compile(self, device_kind: str) -> Sequence:
        opsets = {"": self.body.opset, DOMAIN: VERSION}
        graph = ir.Graph(self.inputs, self.node.outputs, nodes=[self.node], opset_imports=opsets)
        return Sequence(ir.Model(graph, ir_version=IR_VERSION), open_device(device_kind, self._device_ordinal()))

    def _device_ordinal(self) -> int:
        with ort_api.owned("Allocator", "KernelInfoGetAllocator", self._info, MEMORY_TYPE_DEFAULT) as allocator:
            return int(ort_api.get(c_int, "MemoryInfoGetId", ort_api.get_handle("AllocatorGetInfo", allocator)))

    def _text(self, function: str, *arguments: object) -> str:
        return ort_api.get_copied_text(function, self._info, *arguments)

    def _values(self, side: str) -> Iterator[ir.Value]:
        for position in range(ort_api.get(c_size_t, f"KernelInfo_Get{side}Count", self._info)):
            name = self._text(f"KernelInfo_Get{side}Name", position)
            while name in self._names:  # one value can be several operands
                name += "'"
            self._names.add(name)
            with ort_api.owned("TypeInfo", f"KernelInfo_Get{side}TypeInfo", self._info, position) as type_info:
                yield read_value(name, type_info)
