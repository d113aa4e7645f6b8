"""Other optimizers, each through its Python API with its defaults. `python -m tools.peers NAME IN OUT` runs one.

Each imports only what it needs, since its whole process is measured.
"""

import sys
from collections.abc import Callable


def _onnxsim(source: str, destination: str) -> None:
    import onnx
    import onnxsim

    simplified, _ = onnxsim.simplify(source)
    onnx.save(simplified, destination)


def _onnxslim(source: str, destination: str) -> None:
    import onnx
    import onnxslim

    onnx.save(onnxslim.slim(source), destination)


def _onnxscript(source: str, destination: str) -> None:
    import onnx_ir as ir
    from onnxscript import optimizer

    ir.save(optimizer.optimize(ir.load(source)), destination)


def _onnxoptimizer(source: str, destination: str) -> None:
    import onnx
    import onnxoptimizer

    onnx.save(onnxoptimizer.optimize(onnx.load(source)), destination)


def _onnxruntime(source: str, destination: str) -> None:
    """The basic level, which is the last that keeps to standard operators."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = destination
    ort.InferenceSession(source, options, ["CPUExecutionProvider"])


# By the name of the package to import.
PEERS: dict[str, Callable[[str, str], None]] = {
    "onnxsim": _onnxsim,
    "onnxslim": _onnxslim,
    "onnxscript": _onnxscript,
    "onnxoptimizer": _onnxoptimizer,
    "onnxruntime": _onnxruntime,
}

if __name__ == "__main__":
    PEERS[sys.argv[1]](*sys.argv[2:])
