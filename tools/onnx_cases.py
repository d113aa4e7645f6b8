"""ONNX's own operator cases, and how to run one through hexopt."""

import ctypes
import functools
import json
import tempfile
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import hexopt
from hexopt.ep.bridge import PROVIDER_NAME
from hexopt.graph.constants import RANDOM
from hexopt.graph.save import to_proto

CPU_PROVIDER = "CPUExecutionProvider"

# The inputs that decide a shape, by their names in the operators' schemas, and the operators all of whose inputs do.
_SIZE_INPUTS = {
    *("K", "axes", "axis", "depth", "ends", "pads", "repeats", "roi"),
    *("scales", "shape", "size", "sizes", "split", "starts", "steps"),
}
_SIZE_OPERATORS = ("ConstantOfShape", "Range")

# Relative and absolute. Integers, bools and the 8-bit floats are exact.
_TOLERANCES = {"bfloat16": (2**-6, 2**-7), "float16": (2e-3, 1e-3), "float32": (1e-4, 1e-5), "float64": (1e-7, 1e-7)}
_NOT_NUMPYS_OWN = 2  # what `dtype.isbuiltin` is for bfloat16, float8 and the like


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    feed: Mapping[str, Any]
    outputs: Sequence[Any]
    is_backdated: bool = False  # to the newest opset that ONNX Runtime loads

    @property
    def opset(self) -> int:
        return next((entry.version for entry in self.model.opset_import if entry.domain == ""), 0)

    @property
    def is_random(self) -> bool:
        """Whether it draws numbers, which no two runtimes draw alike. A Dropout must train at some ratio."""
        return any(
            node.op_type != "Dropout" or (len(node.input) == 3 and all(self.feed.get(x, 1) for x in node.input[1:]))
            for node in self.model.graph.node
            if node.op_type in RANDOM
        )

    def size_inputs(self) -> set[str]:
        """The inputs whose values are axes, shapes or counts, or go into such."""
        needed: set[str] = set()
        for node in reversed(self.model.graph.node):
            if node.domain or node.op_type in ("Shape", "Size") or not onnx.defs.has(node.op_type, self.opset):
                continue
            formals = onnx.defs.get_schema(node.op_type, self.opset).inputs
            if node.op_type in _SIZE_OPERATORS or needed.intersection(node.output):
                needed.update(node.input[:1] if node.op_type == "CastLike" else filter(None, node.input))
            elif node.op_type != "Attention":  # whose K is no count
                needed.update(
                    a for a, formal in zip(node.input, formals, strict=False) if a and formal.name in _SIZE_INPUTS
                )
        return needed & self.feed.keys()

    def with_constants(self, names: Collection[str]) -> "Case":
        model = onnx.ModelProto.FromString(self.model.SerializeToString())
        for value in [value for value in model.graph.input if value.name in names]:
            model.graph.initializer.append(numpy_helper.from_array(self.feed[value.name], value.name))
            model.graph.input.remove(value)
        model.ir_version = max(model.ir_version, onnx.IR_VERSION_2019_1_22)  # before, an initializer is also an input
        return replace(self, model=model, feed={name: data for name, data in self.feed.items() if name not in names})

    def at_opset(self, version: int) -> "Case":
        """The same nodes, read at another opset."""
        model = onnx.ModelProto.FromString(self.model.SerializeToString())
        for entry in model.opset_import:
            if entry.domain == "" and entry.version != version:
                entry.version = version
                model.ir_version = helper.find_min_ir_version_for([entry])
        return replace(self, model=model)

    def mismatch(self, found: Sequence[Any]) -> str | None:
        """How some outputs differ from the expected ones: in shape and type only, if they are random."""
        if self.is_random:
            return _mismatch(list(map(np.zeros_like, found)), list(map(np.zeros_like, self.outputs)))
        return _mismatch(list(found), list(self.outputs))

    def stock_passes(self) -> bool:
        try:
            return self.mismatch(self.run(_session(self.model, CPU_PROVIDER))) is None
        except Exception:  # ONNX Runtime's errors have no common base class
            return False

    def optimized(self, **options: Any) -> "Case":
        return replace(self, model=to_proto(hexopt.optimize(self.model, **options).model))

    def run_on_device(self) -> tuple[list[Any], list[str]]:
        """The outputs, and the operators that were left to the CPU provider."""
        hexopt.register()
        with tempfile.TemporaryDirectory() as folder:
            session = _session(self.model, PROVIDER_NAME, profile=Path(folder, "profile"))
            try:
                outputs = self.run(session)
            finally:
                events = [event["args"] for event in json.loads(Path(session.end_profiling()).read_text())]
        return outputs, [event["op_name"] for event in events if event.get("provider") == CPU_PROVIDER]

    def run(self, session: ort.InferenceSession) -> list[Any]:
        if not any(map(_is_exotic, (*self.feed.values(), *self.outputs))):
            return list(session.run(None, dict(self.feed)))
        results = session.run_with_ort_values(None, {name: _to_runtime(data) for name, data in self.feed.items()})
        return list(map(_from_runtime, results))


@functools.cache
def all_cases() -> Sequence[Case]:
    with warnings.catch_warnings(action="ignore"):
        collected = collect_testcases(None)
    newest, cases = _newest_opset(), []
    for each in collected:
        assert each.model and each.data_sets
        inputs, outputs = (list(map(_plain, side)) for side in each.data_sets[0])
        feed = {value.name: data for value, data in zip(each.model.graph.input, inputs, strict=False)}
        case = Case(each.name, each.model, feed, outputs)
        cases.append(replace(case.at_opset(newest), is_backdated=True) if case.opset > newest else case)
    return cases


def _newest_opset() -> int:
    def loads(version: int) -> bool:
        value = helper.make_tensor_value_info("x", TensorProto.FLOAT, [])
        graph = helper.make_graph([], "empty", [value], [value])
        try:
            _session(
                helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", version)]), CPU_PROVIDER
            )
        except Exception:
            return False
        return True

    return next(filter(loads, range(onnx.defs.onnx_opset_version(), 0, -1)))


def _session(model: onnx.ModelProto, provider: str, profile: Path | None = None) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if profile is not None:
        options.enable_profiling, options.profile_file_prefix = True, str(profile)
    chosen = {"placement": "all"} if provider == PROVIDER_NAME else {}  # the cases are too small to pay for a copy
    return ort.InferenceSession(model.SerializeToString(), options, [(provider, chosen)], enable_fallback=False)


def _plain(data: Any) -> Any:
    if isinstance(data, TensorProto):
        return numpy_helper.to_array(data)
    return data if data is None or isinstance(data, list | dict) else np.asarray(data)


def _is_exotic(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.isbuiltin == _NOT_NUMPYS_OWN


def _to_runtime(array: np.ndarray) -> ort.OrtValue:
    """By way of its bytes, since ONNX Runtime converts only NumPy's own types."""
    tensor = numpy_helper.from_array(array)
    value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
    assert len(tensor.raw_data) == value.tensor_size_in_bytes()
    if array.size:
        ctypes.memmove(value.data_ptr(), tensor.raw_data, len(tensor.raw_data))
    return value


def _from_runtime(value: ort.OrtValue) -> np.ndarray:
    size = value.tensor_size_in_bytes()
    contents = ctypes.string_at(value.data_ptr(), size) if size else b""
    return numpy_helper.to_array(TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=contents))


def _mismatch(found: Any, expected: Any) -> str | None:
    if isinstance(expected, list):
        if not isinstance(found, list) or len(found) != len(expected):
            return "another number of tensors"
        return next(filter(None, map(_mismatch, found, expected)), None)
    if not isinstance(expected, np.ndarray) or not isinstance(found, np.ndarray):
        return None if found is None and expected is None else "no tensor"
    if expected.dtype.kind in "OU":
        return None if found.tolist() == expected.tolist() else "other strings"
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"{found.dtype}{list(found.shape)} for {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind in "biu":
        agree = found == expected
    else:
        relative, absolute = _TOLERANCES.get(expected.dtype.name, (0, 0))
        agree = np.isclose(found.astype(np.float64), expected.astype(np.float64), relative, absolute, equal_nan=True)
    return None if agree.all() else f"{found[~agree].flat[0]} for {expected[~agree].flat[0]}"
