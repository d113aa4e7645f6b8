"""A model in an ONNX Runtime session, on the CPU provider or on one of hexopt's devices."""

import json
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx_ir as ir

from hexopt.base.errors import DeviceError, ModelError
from hexopt.ep.bridge import INTERRUPTED, PROVIDER_NAME
from hexopt.ep.placement.optimizing import is_plain
from hexopt.graph.load import Source, describe, load, text_format
from hexopt.graph.mapped import Origin
from hexopt.graph.save import save
from hexopt.graph.shapes import Analysis
from hexopt.provider import import_onnxruntime, register

_CPU_PROVIDER = "CPUExecutionProvider"
FATAL_ONLY = 4  # ONNX Runtime would log each error as well as raise it
_KERNEL_EVENT = "_kernel_time"
_NOT_NUMPYS_OWN = 2  # what `dtype.isbuiltin` is for bfloat16, float8 and the like


class RunError(Exception):
    """ONNX Runtime failed to run the model on some inputs."""


@contextmanager
def raising_run_errors() -> Iterator[None]:
    """ONNX Runtime's errors have no common base class. Ctrl-C must not pass for a model that fails."""
    try:
        yield
    except Exception as error:
        if INTERRUPTED in str(error):
            raise KeyboardInterrupt from None
        raise RunError(" ".join(str(error).split())) from error


class Runner:
    def __init__(self, source: Source, model: ir.Model, device: str, scratch: Path, name: str | None = None) -> None:
        """`model` is `source`, loaded. `scratch` is the start of the names of any files that the session needs."""
        name, ort = name or describe(source), import_onnxruntime(of_any_version=is_plain(model))
        for value in (*model.graph.inputs, *model.graph.outputs):
            if is_foreign(value.dtype):
                raise ModelError(
                    f"{name}: ONNX Runtime cannot pass {value.name!r}, a {value.dtype} tensor, to or from "
                    "Python; verify a model that casts it"
                )
        options = ort.SessionOptions()
        options.log_severity_level = FATAL_ONLY
        provider: str | tuple[str, dict[str, str]] = _CPU_PROVIDER
        if device == "cpu":
            # ONNX Runtime's own rewrites would be a third party to the comparison.
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        else:
            register()
            provider = (PROVIDER_NAME, {"device": device})
            options.enable_profiling = True
            options.profile_file_prefix = os.fspath(scratch)
        path = file_for_runtime(source, model, scratch.with_suffix(".onnx"))
        try:
            with raising_run_errors():
                self._session = ort.InferenceSession(path, options, [provider], enable_fallback=False)
        except RunError as error:
            kind = ModelError if device == "cpu" else DeviceError
            raise kind(f"{name}: ONNX Runtime cannot load it on {device}: {error}") from error

    def interface(self) -> dict[str, list[str]]:
        """The names and types of the inputs and outputs, in order."""
        sides = {
            "inputs": self._session.get_inputs(),
            "optional inputs": self._session.get_overridable_initializers(),
            "outputs": self._session.get_outputs(),
        }
        return {side: [f"{value.name}: {value.type}" for value in values] for side, values in sides.items()}

    def run(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        names = [output.name for output in self._session.get_outputs()]
        with raising_run_errors():
            return dict(zip(names, self._session.run(names, arrays), strict=True))

    def host_nodes(self) -> tuple[str, ...]:
        """The nodes that a device's session has run on the CPU provider. This ends the profile that records them."""
        events = json.loads(Path(self._session.end_profiling()).read_text(errors="replace"), strict=False)
        on_host = (event for event in events if event.get("args", {}).get("provider") == _CPU_PROVIDER)
        return tuple(dict.fromkeys(event["name"].removesuffix(_KERNEL_EVENT) for event in on_host))


def tensors_of(model: ir.Model, names: Collection[str], device: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """What some nodes of the main graph compute in one run. A type that NumPy lacks comes as float32."""
    probed = load(model)
    analysis, graph = Analysis(probed), probed.graph
    values = {value.name: value for node in graph for value in node.outputs if value.name in names}
    graph.outputs.clear()
    for name, value in values.items():
        if is_foreign(info.dtype if (info := analysis.get(value)) else value.dtype):
            value.name = f"{name} as stored"
            graph.append(ir.node("Cast", [value], {"to": ir.DataType.FLOAT}, outputs=[value := ir.Value(name=name)]))
        graph.outputs.append(value)
    return run_once(probed, device, arrays)


def run_once(model: ir.Model, device: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="hexopt-") as folder:
        return Runner(model, model, device, Path(folder, "model")).run(arrays)


def is_foreign(dtype: ir.DataType | None) -> bool:
    """Whether ONNX Runtime cannot pass this type to or from Python."""
    return bool(dtype and dtype.numpy().isbuiltin == _NOT_NUMPYS_OWN)


def file_for_runtime(source: Source, model: ir.Model, spare: Path) -> str:
    """The user's own file if ONNX Runtime can read that: it reads no text, and refuses some links to external data."""
    linked = any(file.is_symlink() for file in Origin.of(model).data_files)
    if isinstance(source, str | os.PathLike) and not text_format(Path(source)) and not linked:
        return os.fspath(source)
    save(model, spare)
    return os.fspath(spare)
