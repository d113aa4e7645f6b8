"""Small models in ONNX text, and ways to run them: on the CPU provider, and on hexopt's own kernels."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort

import hexopt
from hexopt.graph.save import to_proto
from tests.ep.placement import ops_by_provider, profiling_options

PROVIDER = "HexoptExecutionProvider"
TOLERANCES = {"float16": 2e-3, "float32": 2e-5, "float64": 1e-12}


def parse(text, opset=23, **weights):
    """`weights` become initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["" : {opset}, "com.microsoft" : 1]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def optimized(model, **options):
    result = to_proto(hexopt.optimize(model, **options).model)
    onnx.checker.check_model(result, full_check=True)
    return result


def op_types(model):
    return [node.op_type for node in model.graph.node]


def random(*shape, dtype=np.float32, seed=0):
    generator = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind in "iub":
        return generator.integers(0, 2 if dtype is bool else 5, shape).astype(dtype)
    return np.asarray(generator.standard_normal(shape)).astype(dtype)


def feeds_for(model, **dimensions):
    """Random inputs, with the named dimensions as given and 3 for the others."""
    feeds = {}
    for seed, value in enumerate(model.graph.input):
        tensor = value.type.tensor_type
        shape = [d.dim_value if d.HasField("dim_value") else dimensions.get(d.dim_param, 3) for d in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        feeds[value.name] = random(*shape, dtype=bool if dtype.kind == "b" else dtype, seed=seed)
    return feeds


def cpu_session(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def device_session(model, options=None, placement="all", **provider_options):
    """Test models are too small to be worth a copy, so every partition is kept."""
    hexopt.register()
    options = options or ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    provider = PROVIDER, {"placement": placement, **provider_options}
    return ort.InferenceSession(model.SerializeToString(), options, providers=[provider])


def run_on_device(model, *feeds, on_cpu=()):
    """The outputs for each feed, from one session in which exactly the operators `on_cpu` ran on the CPU."""
    with tempfile.TemporaryDirectory() as folder:
        session = device_session(model, profiling_options(Path(folder)))
        results = [session.run(None, feed) for feed in feeds]
        placed = ops_by_provider(session)
    assert "partition" in placed[PROVIDER]
    assert set(placed.get("CPUExecutionProvider", ())) == set(on_cpu)
    return results


def assert_close(found, expected, tolerance=None):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if (allowed := TOLERANCES.get(theirs.dtype.name)) is None:
            np.testing.assert_array_equal(ours, theirs)
        else:
            np.testing.assert_allclose(ours, theirs, rtol=tolerance or allowed, atol=tolerance or allowed)


def assert_device_agrees(model, *sizes, on_cpu=(), precision="fp32"):
    """Optimizes the model, and holds its function and its kernels to the original at each set of dimensions."""
    feeds = [feeds_for(model, **dimensions) for dimensions in sizes or [{}]]
    result = optimized(model, precision=precision)
    original, inlined = cpu_session(model), cpu_session(result)
    for feed, found in zip(feeds, run_on_device(result, *feeds, on_cpu=on_cpu), strict=True):
        expected = original.run(None, feed)
        assert_close(inlined.run(None, feed), expected)
        assert_close(found, expected)
    return result
