"""A model that has not been through `hexopt optimize` goes through the pipeline when its session is created."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

import hexopt
from hexopt import sim
from hexopt.base.options import Options
from hexopt.ep.provider_options import ProviderOptions
from tests.ep.placement import ops_by_provider, profiling_options
from tests.harness import (
    PROVIDER,
    assert_close,
    cpu_session,
    device_session,
    feeds_for,
    optimized,
    parse,
    random,
    run_on_device,
)

pytestmark = pytest.mark.device

LAYER = parse(
    "g (float[n,64] x) => (float[n,64] y) { a = MatMul(x, w)  b = Add(a, bias)  c = Tanh(b)  y = Mul(c, c) }",
    opset=13,
    w=random(64, 64) / 8,
    bias=random(64),
)


def run(model, feed, **options):
    session, before = device_session(model, **options), sim.counters()
    return session.run(None, feed), (sim.counters() - before).launches


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize("options", [{}, {"precision": "fp32"}, {"precision": "fp16"}, {"weights": "int8"}], ids=str)
def test_it_runs_as_the_file_optimized_with_the_same_options_does(options):
    feed = feeds_for(LAYER, n=16)
    np.testing.assert_equal(run(LAYER, feed, **options), run(optimized(LAYER, **options), feed))


@pytest.mark.usefixtures("simulator")
def test_an_option_has_an_optimized_model_optimized_again():
    feed = feeds_for(LAYER, n=16)
    strict, _ = run(optimized(LAYER), feed, precision="fp32")
    assert_close(strict, cpu_session(LAYER).run(None, feed))
    assert run(LAYER, feed, skip="fuse")[1] > run(LAYER, feed)[1] == 1


def test_weights_of_half_a_byte_beside_one_that_the_pipeline_changes():
    text = "g (float[n,128] x) => (float[n,512] y) { a = MatMul(x, w)  s = Sqrt(big)  y = Add(a, s) }"
    model = parse(text, w=random(128, 512), big=abs(random(512)))
    model = optimized(model, target="onnx", weights="int4", skip="fold_constants")
    feed, options = feeds_for(model), ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    found = device_session(model, options, precision="fp32").run(None, feed)
    assert_close(found, cpu_session(model).run(None, feed), 1e-3)


def test_a_pinned_node_need_be_in_only_one_partition():
    model = parse("g (float[n,2,2] x) => (y) { a = Tanh(x)  d = Det(a)  [last] y = MatMul(d, d) }")
    feed = feeds_for(model)
    found = device_session(model, precision="bf16", keep_fp32="last").run(None, feed)
    assert_close(found, cpu_session(model).run(None, feed), 0.05)
    with pytest.raises(Fail, match="'lats' matches no node; did you mean 'last'"):
        device_session(model, precision="bf16", keep_fp32="lats")


def test_options_are_read_as_the_command_line_writes_them():
    given = {"dim": "n=4; a=b=2", "input_shape": "x=1,128;s=", "skip": "fuse;pack_weights", "opset": "21"}
    shapes = {"x": (1, 128), "s": ()}
    expected = Options(dim={"n": 4, "a=b": 2}, input_shape=shapes, skip=frozenset(["fuse", "pack_weights"]), opset=21)
    assert ProviderOptions.parse(given).pipeline == expected


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"precison": "fp16"}, "no option 'precison'; did you mean 'precision'"),
        ({"keep-fp32": "a"}, "did you mean 'keep_fp32'"),
        ({"inputs": "feed.npz"}, "give it to `hexopt optimize` instead"),
        ({"precision": "fp17"}, "unknown precision 'fp17'; did you mean"),
        ({"placement": "every"}, "unknown placement 'every'; choose one of: auto, all"),
        ({"skip": "fuze"}, "did you mean 'fuse'"),
        ({"opset": "new"}, "'opset'.*'new' is not a whole number"),
        ({"dim": "n"}, "NAME=VALUE"),
        ({"dim": "n=1,m=2"}, "with ';' between several"),
        ({"dim": "m=4"}, "unknown dimension 'm'"),
        ({"input_shape": "x=4,65"}, r"cannot have the shape \[4, 65\]"),
        ({"rules": "absent.py"}, "absent.py"),
    ],
)
def test_a_bad_option_fails_the_session(options, complaint):
    with pytest.raises(Fail, match=complaint):
        device_session(LAYER, **options)


def test_a_size_that_an_option_fixes_is_checked_even_if_nothing_reads_the_input_any_more():
    model = parse("g (float[n] x, float[k] u) => (y) { s = Size(x)  c = Cast<to=1>(s)  y = Mul(u, c) }")
    session = device_session(model, dim="n=4")
    with pytest.raises(Fail, match="dimension 0 of 'x' is 5, but the session was optimized for 4"):
        session.run(None, feeds_for(model, n=5))
    feed = feeds_for(model, n=4)
    assert_close(session.run(None, feed), [4 * feed["u"]])


def test_dimensions_of_one_name_are_checked_to_be_equal():
    text = "g (float[{0}] x, float[2,{0}] u) => (y) {{ s = Shape<start=1>(u)  c = Cast<to=1>(s)  y = Mul(x, c) }}"
    feed = {"x": random(3), "u": random(2, 5)}
    with pytest.raises(Fail, match=r"dimension 0 of 'x' is 3.*, but the model names both 'n'"):
        device_session(parse(text.format("n"))).run(None, feed)
    assert_close(device_session(parse(text.format("unk"))).run(None, feed), [5 * feed["x"]])


def test_a_stale_declaration_between_partitions_is_not_believed():
    model = parse("""g (float[n,2,2] x) => (float[?] y) <float[7] d> {
        d = Det(x)  s = Size(d)  c = Cast<to=1>(s)  y = Mul(d, c) }""")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL  # it would believe it
    options.enable_mem_reuse = options.enable_mem_pattern = False
    feed = feeds_for(model, n=3)
    assert_close(device_session(model, options).run(None, feed), [3 * np.linalg.det(feed["x"])])


@pytest.mark.parametrize(
    ("text", "on_cpu"),
    [
        ("g (float[n] x) => (y, z) { y = Identity(x)  z = Identity(y) }", ()),
        ("g (float[2] x) => (y, z) { y = Abs(x)  s = Shape(y)  z = Cast<to=1>(s) }", ()),
        ("g (float[n] x) => (y, z) { y = Exp(x)  z = Exp(x) }", ()),
        ("g (float[n] x) => (y) { unused = Sin(x)  y = Exp(x) }", ()),
        ("g (float[n] x, float[1] w) => (y) <float[1] w = {2}> { y = Mul(x, w) }", ()),
        (
            "g (float[n] x) => (y) { a = Exp(x)  l = SequenceConstruct(a, x)  b = ConcatFromSequence<axis=0>(l)"
            "y = Neg(b) }",
            ("SequenceConstruct", "ConcatFromSequence"),
        ),
        ("g (int32[n] x) => (y) { a = Neg(x)  s = Cast<to=8>(a)  b = Cast<to=1>(s)  y = Exp(b) }", ("Cast",)),
    ],
    ids=["identities", "folded", "twins", "dead", "default", "sequence", "string"],
)
def test_odd_graphs(text, on_cpu):
    model = parse(text)
    feed = feeds_for(model)
    assert_close(*run_on_device(model, feed, on_cpu=on_cpu), cpu_session(model).run(None, feed))


@pytest.mark.filterwarnings("ignore:.*runs no node")
def test_the_body_of_an_operator_that_is_itself_a_function():
    model = parse("""g (float[n] x) => (y) {
        list = SequenceConstruct(x, x)
        mapped = SequenceMap<body = each (float[n] a) => (float[n] b) { b = Exp(a) }>(list)
        y = ConcatFromSequence<axis = 0>(mapped) }""")
    feed = feeds_for(model)
    assert_close(device_session(model).run(None, feed), cpu_session(model).run(None, feed))


@pytest.mark.filterwarnings("error")
def test_a_function_of_the_model_is_not_reported_as_left_behind(tmp_path, capfd):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[n] x) => (float[n] y) { a = local.twice(x)  y = local.twice(a) }
        <domain: "local", opset_import: ["": 18]> twice (v) => (w) { w = Add(v, v) }""")
    hexopt.register()
    session = ort.InferenceSession(model.SerializeToString(), profiling_options(tmp_path), providers=[PROVIDER])
    assert_close(session.run(None, {"x": random(3)}), [4 * random(3)])
    assert ops_by_provider(session) == {PROVIDER: ["partition"]}
    assert "twice" not in capfd.readouterr().err
