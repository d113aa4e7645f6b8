"""Models of a line or two, for tables of cases. They need no declared constants or result types."""

import re

import numpy as np
import onnx

from tests.harness import assert_close, cpu_session, feeds_for, op_types, optimized, parse

_LITERAL = re.compile(r"`(.+?)`")
_NAMES = {"np": np, "inf": np.inf, "END": 2**63 - 1, "f16": np.float16, "f64": np.float64, "i32": np.int32}


def snippet(inputs, body, opset=23):
    """A Python expression in backquotes is a constant. The values named y, y1, y2, ... are the outputs."""
    weights = {}

    def name(literal):
        value = eval(literal[1], _NAMES)
        array = np.asarray(value)
        plain_float = array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic)
        weights[f"k{len(weights)}"] = array.astype(np.float32) if plain_float else array
        return f"k{len(weights) - 1}"

    body = _LITERAL.sub(name, body)
    outputs = ", ".join(dict.fromkeys(re.findall(r"\by\d*\b", body)))
    model = parse(f"g ({inputs}) => ({outputs}) {{ {body} }}", opset, **weights)
    results = cpu_session(model).run(None, feeds_for(model))
    for value, result in zip(model.graph.output, results, strict=True):
        dtype = onnx.helper.np_dtype_to_tensor_dtype(result.dtype)
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(dtype, [None] * result.ndim))
    return model


def assert_simplifies(inputs, body, expected, *sizes, opset=23):
    """`expected` lists the operators that are left; None says that they are the ones that were there."""
    model = snippet(inputs, body, opset)
    result = optimized(model, target="onnx")
    assert op_types(result) == (op_types(model) if expected is None else expected.split())
    before, after = cpu_session(model), cpu_session(result)
    for dimensions in sizes or [{}]:
        feed = feeds_for(model, **dimensions)
        assert_close(after.run(None, feed), before.run(None, feed))
    return result
