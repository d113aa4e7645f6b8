"""A fused node in a CPU session: its function, run by a small session of its own."""

import ctypes
import os
from ctypes import c_int64

import onnx
import onnx_ir as ir
import onnxruntime as ort

from hexopt.base.errors import ModelError
from hexopt.ep import ort_api
from hexopt.ep.custom_op import KernelNode
from hexopt.ep.ort_api import Handle
from hexopt.ep.ort_values import TensorView
from hexopt.graph.fused import IR_VERSION

# Each node has a thread pool of its own, so only contractions get one, and a small one.
CONTRACTIONS = ("FusedMatMul", "FusedConv", "FusedAttention")
MOST_THREADS = 4
LOG_ONLY_FATAL = 4  # a failure is reported once, by the outer session

# An empty tensor has no address, and a binding refuses a null one.
_NO_DATA = c_int64()


class CpuFunction:
    def __init__(self, kernel: KernelNode) -> None:
        model = _as_model(kernel)
        names = list(kernel.body.function.input)
        self._inputs = {names.index(value.name): value.name for value in model.graph.input}
        self._outputs = [value.name for value in model.graph.output]
        if _was_promoted(model):
            _promote(model.graph)
        options = _session_options(kernel.node.op_type)
        self._session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])

    def run(self, context: Handle) -> None:
        # A binding takes addresses, and so also the types that NumPy does not have.
        binding = self._session.io_binding()
        for position, name in self._inputs.items():
            view = TensorView.of(ort_api.get_handle("KernelContext_GetInput", context, position))
            address = view.address or ctypes.addressof(_NO_DATA)
            binding.bind_input(name, "cpu", 0, int(view.dtype), view.shape, address)
        for name in self._outputs:
            binding.bind_output(name)
        try:
            self._session.run_with_iobinding(binding)
        except RuntimeError as error:
            raise ModelError(f"the function of a fused node failed: {error}") from error
        for position, result in enumerate(binding.get_outputs()):
            shape = result.shape()
            dims = (c_int64 * len(shape))(*shape)
            output = TensorView.of(ort_api.get_handle("KernelContext_GetOutput", context, position, dims, len(dims)))
            if output.size:
                ctypes.memmove(output.address, result.data_ptr(), output.size)


def _as_model(kernel: KernelNode) -> onnx.ModelProto:
    """The function as a graph. Constant operands become initializers, for ONNX Runtime to unpack and pre-pack once."""
    function, node = kernel.body.function, kernel.node
    if (len(function.input), len(function.output)) != (len(node.inputs), len(node.outputs)):
        raise ModelError(
            f"node {node.name!r} does not have the inputs and outputs of its body; optimize the model again"
        )
    graph = onnx.GraphProto(name=node.op_type, node=function.node)
    for position, (name, value) in enumerate(zip(function.input, kernel.inputs, strict=True)):
        if constant := kernel.constant(position):
            graph.initializer.append(ir.serde.serialize_tensor(constant.tensor(name, copy=False)))
        else:
            graph.input.append(_declare(name, value))
    graph.output.extend(map(_declare, function.output, node.outputs))
    return onnx.ModelProto(ir_version=IR_VERSION, opset_import=function.opset_import, graph=graph)


def _declare(name: str, value: ir.Value) -> onnx.ValueInfoProto:
    """Only the type: the shapes in a file are hints."""
    return onnx.helper.make_tensor_value_info(name, value.dtype or ir.DataType.UNDEFINED, None)


def _was_promoted(model: onnx.ModelProto) -> bool:
    """Whether ONNX Runtime made this node's float16 operands and results float32, as it does between two operators
    that it computes in float32. It leaves no trace of that, except that the types no longer fit the body."""
    skeleton = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    graph = model.graph
    constants = [
        onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, None) for tensor in graph.initializer
    ]
    skeleton.graph.CopyFrom(onnx.GraphProto(node=graph.node, input=[*graph.input, *constants], output=graph.output))
    try:
        onnx.shape_inference.infer_shapes(skeleton, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return True
    return False


def _promote(graph: onnx.GraphProto) -> None:
    """Turns the body's own float16, in constants and casts, into float32."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.t.data_type == onnx.TensorProto.FLOAT16:
                attribute.t.CopyFrom(
                    onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(attribute.t).astype("float32"))
                )
            elif (node.op_type, attribute.name, attribute.i) == ("Cast", "to", onnx.TensorProto.FLOAT16):
                attribute.i = onnx.TensorProto.FLOAT


def _session_options(op_type: str) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads = min(MOST_THREADS, os.cpu_count() or 1) if op_type in CONTRACTIONS else 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_cpu_mem_arena = False  # or every node would keep its largest result for good
    options.log_severity_level = LOG_ONLY_FATAL
    return options
