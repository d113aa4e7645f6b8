"""ONNX's own operator cases, through constant evaluation and, for every operator that hexopt defines, its kernel."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from hexopt.ops.registry import _OPERATORS
from hexopt.passes.opset.convert import NEWEST_OPSET, OLDEST_OPSET
from tests.harness import cpu_session, op_types, optimized, run_on_device


def _cases():
    """Those with one node, which stock ONNX Runtime runs correctly."""
    with warnings.catch_warnings(action="ignore"):
        for case in collect_testcases(None):
            nodes = case.model.graph.node
            values = (*case.model.graph.input, *case.model.graph.output)
            tensors = all(value.type.HasField("tensor_type") for value in values)
            if len(nodes) == 1 and tensors and case.model.opset_import[0].domain == "":
                inputs, outputs = ([_array(each) for each in arrays] for arrays in case.data_sets[0])
                if all(array.dtype.kind in "biuf" and array.dtype.isbuiltin == 1 for array in inputs + outputs):
                    yield case.name, nodes[0].op_type, _loadable(case.model), inputs, outputs


def _array(data):
    return onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else np.asarray(data)


def _loadable(model):
    model.opset_import[0].version = min(max(model.opset_import[0].version, OLDEST_OPSET), NEWEST_OPSET)
    model.ir_version = 11
    return model


def _with_constants(model, inputs, is_constant):
    """The model with some inputs made initializers, and the feed for the others."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    feed = {}
    for position, (value, array) in enumerate(zip(list(copy.graph.input), inputs, strict=True)):
        if is_constant(position, array):
            copy.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
            copy.graph.input.remove(value)
        else:
            feed[value.name] = array
    return copy, feed


def _check(name, found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        half = theirs.dtype == np.float16
        np.testing.assert_allclose(ours, theirs, rtol=2e-3 if half else 1e-4, atol=1e-3 if half else 1e-5, err_msg=name)


def _stock_passes(model, inputs, outputs):
    try:
        onnx.checker.check_model(model, full_check=True)
        _check("", cpu_session(model).run(None, _with_constants(model, inputs, lambda *_: False)[1]), outputs)
    except Exception:
        return False
    return True


@pytest.fixture(scope="module")
def cases():
    return list(_cases())


SIZE_OPERANDS = {"ConstantOfShape": 0, "Range": 0} | dict.fromkeys(
    ["Expand", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Tile", "Unsqueeze", "Upsample"], 1
)


@pytest.mark.device
@pytest.mark.parametrize("op_type", sorted(set(_OPERATORS) - {"Constant", "GlobalLpPool", "Shape", "Size"}))
def test_kernels_give_the_expected_outputs(cases, op_type):
    first_size = 1 if op_type.startswith("Reduce") else SIZE_OPERANDS.get(op_type, np.inf)
    settled = 0
    for name, _, model, inputs, outputs in (case for case in cases if case[1] == op_type):
        if _stock_passes(model, inputs, outputs):
            model, feed = _with_constants(model, inputs, lambda position, _: position >= first_size)
            result = optimized(model, precision="fp32")
            fused = any(each.startswith("Fused") for each in op_types(result))
            _check(name, run_on_device(result, feed)[0] if fused else cpu_session(result).run(None, feed), outputs)
            settled += op_type not in op_types(result)
    assert settled, "no case was fused or folded"


def test_constant_evaluation_gives_the_expected_outputs(cases):
    folded = 0
    for name, op_type, model, inputs, outputs in cases:
        if _stock_passes(constant := _with_constants(model, inputs, lambda *_: True)[0], [], outputs):
            result = optimized(constant, target="onnx")
            _check(name, cpu_session(result).run(None, {}), outputs)
            folded += op_type not in op_types(result)
    assert folded > 650
