"""Checks on a pass's result: its structure, and that it computes what the original does."""

from tests.harness import assert_close, cpu_session, feeds_for, op_types, optimized, parse


def assert_becomes(text, expected, *sizes, opset=23, **weights):
    model = parse(text, opset, **weights)
    result = optimized(model, target="onnx")
    assert op_types(result) == (op_types(model) if expected is None else expected.split())
    assert [(v.name, v.type) for v in (*result.graph.input, *result.graph.output)] == [
        (v.name, v.type) for v in (*model.graph.input, *model.graph.output)
    ]
    before, after = cpu_session(model), cpu_session(result)
    for dimensions in sizes or [{}]:
        feed = feeds_for(model, **dimensions)
        assert_close(after.run(None, feed), before.run(None, feed))
    return result


def assert_unchanged(text, *sizes, **keywords):
    return assert_becomes(text, None, *sizes, **keywords)
