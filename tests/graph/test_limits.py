import onnx
import pytest
from onnx import helper

import hexopt
from hexopt.graph import limits, wire
from hexopt.graph.load import load
from tests.graph.test_load import assert_refused
from tests.harness import assert_close, cpu_session, feeds_for, optimized, parse

OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]


def nested_text(depth):
    body = "y0 = Neg(x)"
    for n in range(1, depth + 1):
        inner, other = f"t () => (float[2] y{n - 1}) {{ {body} }}", f"e () => (float[2] z{n}) {{ z{n} = Abs(x) }}"
        body = f"y{n} = If(c) <then_branch = {inner}, else_branch = {other}>"
    return f"g (float[2] x, bool c) => (float[2] y{depth}) {{ {body} }}"


def nested_bytes(depth):
    """Protobuf itself refuses to build these."""
    pieces = []
    for _ in range(depth):
        for number in (onnx.AttributeProto.G_FIELD_NUMBER, onnx.NodeProto.ATTRIBUTE_FIELD_NUMBER, 1):
            pieces = [memoryview(b"".join(wire.delimited(number, pieces)))]
    return b"".join(wire.delimited(onnx.ModelProto.GRAPH_FIELD_NUMBER, pieces))


def calling(depth, calls=1, innermost="Sin"):
    model = parse(f"g (float[2] x) => (float[2] y) {{ y = local.f{depth}(x) }}", 18)
    model.opset_import.append(OPSETS[1])
    for level in range(1, depth + 1):
        callee = f"local.f{level - 1}" if level > 1 else innermost
        nodes = " ".join(f"v{n + 1} = {callee}(v{n})" for n in range(calls))
        header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
        model.functions.append(onnx.parser.parse_function(f"{header} f{level} (v0) => (v{calls}) {{ {nodes} }}"))
    return model


def of_rank(rank):
    shape = ",".join("1" * rank)
    return parse(f"g (float[{shape}] x) => (float[{shape}] y) {{ t = Transpose(x)  y = Sin(t) }}")


@pytest.mark.parametrize("target", ["cuda", "onnx"])
@pytest.mark.parametrize(
    "build",
    [
        lambda: parse(nested_text(limits.DEEPEST_SUBGRAPH)),
        lambda: calling(limits.DEEPEST_CALL),
        lambda: of_rank(limits.HIGHEST_RANK),
    ],
    ids=["subgraphs", "calls", "rank"],
)
def test_a_model_at_a_limit_works(build, target):
    model = build()
    feed = feeds_for(model)
    assert_close(cpu_session(optimized(model, target=target)).run(None, feed), cpu_session(model).run(None, feed))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: parse(nested_text(limits.DEEPEST_SUBGRAPH + 1)), "nested more than 30"),
        (lambda: calling(limits.DEEPEST_CALL + 1), "101 deep"),
        (lambda: calling(5000), "5000 deep"),
        (lambda: calling(60, calls=2), "more than 1,000,000 nodes"),
        (lambda: calling(3, innermost="local.f3"), "calls itself"),
        (lambda: of_rank(limits.HIGHEST_RANK + 1), "65 axes"),
    ],
)
def test_a_model_past_a_limit_is_refused(build, message):
    assert_refused(build(), message)


@pytest.mark.parametrize("depth", [34, 5000])
def test_nesting_that_protobuf_cannot_read_is_named(tmp_path, depth):
    (tmp_path / "m.onnx").write_bytes(nested_bytes(depth))
    assert_refused(tmp_path / "m.onnx", "nested more than 30")


def test_deep_text_is_refused(tmp_path):
    (tmp_path / "m.onnxtxt").write_text('<ir_version: 9, opset_import: ["" : 18]>' + nested_text(3000))
    with pytest.raises(hexopt.HexoptError):
        load(tmp_path / "m.onnxtxt")


def test_a_rank_that_grows_past_the_limit_is_refused():
    axes = ",".join(map(str, range(30)))
    model = parse(f"""g (float x) => (float y) <int64[30] axes = {{{axes}}}> {{
        a = Unsqueeze(x, axes)  b = Unsqueeze(a, axes)  c = Unsqueeze(b, axes)  y = ReduceSum<keepdims=0>(c) }}""")
    with pytest.raises(hexopt.HexoptError, match="'c' has 90 axes"):
        hexopt.optimize(model)


@pytest.mark.parametrize("nodes", ["c = ConstantOfShape<value = int64[1] {1}>(shape)", "c = Range(one, many, one)"])
def test_an_enormous_constant_is_not_folded(nodes):
    constants = "<int64[3] shape = {100000, 100000, 100000}, int64 one = {1}, int64 many = {100000000000000}>"
    model = parse(f"g (int64 x) => (int64 y) {constants} {{ {nodes}  s = ReduceSum<keepdims=0>(c)  y = Add(x, s) }}")
    assert hexopt.optimize(model, target="onnx").nodes_after == 3
