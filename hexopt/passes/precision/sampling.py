"""Runs a graph on sample inputs, one node at a time, to find how large each float32 tensor gets.

So only live tensors and one node's weights are in memory. ONNX Runtime is used where it is installed, for its speed and
its own operators, but `onnx.reference` will do.
"""

import importlib.util
import itertools
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from hexopt.base.errors import UsageError
from hexopt.graph.constants import operation_key
from hexopt.graph.edit import label, reads, subgraphs
from hexopt.passes.precision.operators import op_of
from hexopt.passes.precision.ranges import peak_of

_FATAL_ONLY = 4


def peaks_on(model: ir.Model, samples: Sequence[Mapping[str, Any]]) -> dict[ir.Value, float]:
    """The largest finite magnitude of each float32 input and result, in the order in which they are computed."""
    interpreter = _Interpreter(model)
    for sample in samples:
        given = {
            each: _checked(each, sample[name]) for each in model.graph.inputs if (name := each.name or "") in sample
        }
        interpreter.run(model.graph, given, {})
    return interpreter.peaks


def _checked(value: ir.Value, given: Any) -> Any:
    if not isinstance(value.type, ir.TensorType) or value.dtype in (None, ir.DataType.STRING):
        return given
    array = np.asarray(given)
    declared = array.shape if value.shape is None else tuple(value.shape)
    sizes = zip(declared, array.shape, strict=False)
    fits = len(declared) == array.ndim and all(not isinstance(a, int) or a < 0 or a == b for a, b in sizes)
    if array.dtype != value.type.dtype.numpy() or not fits:
        raise UsageError(
            f"--inputs: {value.name!r} is {array.dtype}{list(array.shape)}, "
            f"but the model takes {value.type.dtype.numpy()}{value.shape or ''}"
        )
    return array


class _Interpreter:
    def __init__(self, model: ir.Model) -> None:
        self.peaks: dict[ir.Value, float] = {}
        self._model = model
        self._sessions: dict[Hashable, Any] = {}
        self._has_runtime = importlib.util.find_spec("onnxruntime") is not None

    def run(self, graph: ir.Graph, given: Mapping[ir.Value, Any], outer: Mapping[ir.Value, Any]) -> list[Any]:
        live = dict(outer)
        last_readers = {value: node for node in graph for value in reads(node)}
        self._record(given, live)
        for node in graph:
            inputs = [None if value is None else _contents(value, live) for value in node.inputs]
            results = self._control_flow(node, inputs, live) if subgraphs(node) else self._evaluate(node, inputs)
            self._record(dict(zip((value for value in node.outputs if value.name), results, strict=False)), live)
            for value in reads(node):
                if last_readers[value] is node and value not in graph.outputs:
                    live.pop(value, None)
        return [_contents(value, live) for value in graph.outputs]

    def _record(self, results: Mapping[ir.Value, Any], live: dict[ir.Value, Any]) -> None:
        live |= results
        for value, array in results.items():
            if isinstance(array, np.ndarray) and array.dtype == np.float32:
                self.peaks[value] = max(peak_of(array), self.peaks.get(value, 0))

    def _control_flow(self, node: ir.Node, inputs: list[Any], live: Mapping[ir.Value, Any]) -> list[Any]:
        def call(attribute: str, *arguments: Any) -> list[Any]:
            body = node.attributes[attribute].as_graph()
            return self.run(body, dict(zip(body.inputs, arguments, strict=True)), live)

        turns: list[list[Any]] = []
        if op_of(node) == "If":
            return call("then_branch" if inputs[0].item() else "else_branch")
        if op_of(node) == "Loop":
            most, condition, *state = inputs
            going = np.array(True) if condition is None else condition
            for turn in itertools.count() if most is None else range(most.item()):
                if not going.item() and condition is not None:
                    break
                going, *results = call("body", np.array(turn, np.int64), going, *state)
                state, scanned = results[: len(state)], results[len(state) :]
                turns.append(scanned)
                if most is None and not going.item():
                    break
            return [*state, *_stacked(turns, len(node.outputs) - len(state))]
        if op_of(node) == "Scan":
            count = node.attributes["num_scan_inputs"].as_int()
            state, outputs = inputs[:-count], len(node.outputs) - len(inputs) + count
            axes, steps = _scan_order(node, "input", count)
            rows = (np.moveaxis(x, axis, 0)[::step] for x, axis, step in zip(inputs[-count:], axes, steps, strict=True))
            for row in zip(*rows, strict=True):
                results = call("body", *state, *map(np.asarray, row))
                state, scanned = results[: len(state)], results[len(state) :]
                turns.append(scanned)
            stacks = zip(_stacked(turns, outputs), *_scan_order(node, "output", outputs), strict=True)
            return [*state, *(np.moveaxis(stack[::step], 0, axis) for stack, axis, step in stacks)]
        raise UsageError(f"--inputs: hexopt cannot run the {node.op_type} node {label(node)!r}; leave the option out")

    def _evaluate(self, node: ir.Node, inputs: list[Any]) -> list[Any]:
        from onnx.reference import ReferenceEvaluator  # slow to import

        proto = ir.serde.serialize_node(node)
        proto.input[:] = ["" if array is None else f"input{at}" for at, array in enumerate(inputs)]
        proto.output[:] = [f"output{at}" if value.name else "" for at, value in enumerate(node.outputs)]
        feeds = {name: array for name, array in zip(proto.input, inputs, strict=True) if name}
        failure: Exception | None = None
        if self._has_runtime and all(isinstance(array, np.ndarray) for array in feeds.values()):
            try:
                return list(self._session(node, proto, feeds).run(None, feeds))
            except Exception as error:  # its errors have no common base class, and it lacks some types
                failure = error
        try:
            with warnings.catch_warnings(action="ignore"):
                results = ReferenceEvaluator(self._alone(proto, feeds)).run(None, feeds)
        except Exception as error:  # the evaluator raises all kinds
            cause = " ".join(str(failure or error).split())[:300]
            cure = "check the inputs" + ("" if self._has_runtime else ", or pip install 'hexopt[ort]'")
            raise UsageError(f"--inputs: the {node.op_type} node {label(node)!r} fails ({cause}); {cure}") from error
        return [np.asarray(result) if isinstance(result, np.generic) else result for result in results]

    def _session(self, node: ir.Node, proto: onnx.NodeProto, feeds: Mapping[str, Any]) -> Any:
        import onnxruntime as ort

        key = (operation_key(node) or node, *((name, array.dtype) for name, array in feeds.items()))
        if key not in self._sessions:
            options = ort.SessionOptions()
            options.log_severity_level, options.intra_op_num_threads = _FATAL_ONLY, 1
            options.enable_cpu_mem_arena = False
            model = self._alone(proto, feeds).SerializeToString()
            self._sessions[key] = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
        return self._sessions[key]

    def _alone(self, proto: onnx.NodeProto, feeds: Mapping[str, Any]) -> onnx.ModelProto:
        def described(name: str) -> onnx.ValueInfoProto:
            if not isinstance(array := feeds.get(name), np.ndarray):
                return onnx.ValueInfoProto(name=name)
            return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), None)

        inputs, outputs = ([described(name) for name in names if name] for names in (proto.input, proto.output))
        return onnx.helper.make_model(
            onnx.helper.make_graph([proto], "node", inputs, outputs),
            ir_version=self._model.ir_version,
            opset_imports=[onnx.helper.make_opsetid(*each) for each in self._model.opset_imports.items()],
            functions=[ir.serde.serialize_function(function) for function in self._model.functions.values()],
        )


def _contents(value: ir.Value, live: Mapping[ir.Value, Any]) -> Any:
    return value.const_value.numpy() if value not in live and value.const_value is not None else live[value]


def _stacked(turns: Sequence[Sequence[Any]], count: int) -> list[np.ndarray]:
    return [np.stack(each) for each in zip(*turns, strict=True)] if turns else [np.zeros(0, np.float32)] * count


def _scan_order(node: ir.Node, side: str, count: int) -> tuple[Sequence[int], Sequence[int]]:
    """The axis and the step of each scanned input or output."""
    axes, directions = (
        node.attributes.get_ints(f"scan_{side}_{what}") or [0] * count for what in ("axes", "directions")
    )
    return axes, [-1 if backwards else 1 for backwards in directions]
