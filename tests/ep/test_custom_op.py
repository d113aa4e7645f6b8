"""Fused nodes as custom ops: in a CPU session, on a device, and beside the execution provider."""

import numpy as np
import onnxruntime as ort
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, RuntimeException

from hexopt import provider
from hexopt.ep import cpu_function
from tests.ep.fused_models import with_fused_nodes
from tests.ep.placement import ops_by_provider, profiling_options
from tests.ep.processes import run_python
from tests.ep.toy import PROVIDER, ramp

CPU = "CPUExecutionProvider"
WEIGHTS = ramp(40, 48) / 1000

# Operands of three types, one of them twice, a weight, a size that no shape gives, and results of two types.
MIXED = with_fused_nodes(
    """g (float[N, 40] x, bool[N, 1] keep, int64[1] sizes) => (float[N, 48] y, int64[M] counted)
         <int64[0] none = {}, float[N, 48] product> {
        product = ai.hexopt.FusedMatMul:product(none, x, w)
        y = ai.hexopt.FusedMap:mask(none, keep, product, product)
        counted = ai.hexopt.FusedMap:ones(sizes)
    }""",
    {
        "product": "f (sizes, a, b) => (c) { c = MatMul(a, b) }",
        "mask": "f (sizes, keep, a, b) => (c) { negative = Neg(b)  c = Where(keep, a, negative) }",
        "ones": "f (sizes) => (c) { c = ConstantOfShape<value = int64[1] {1}>(sizes) }",
    },
    w=WEIGHTS,
)

INSIDE_IF = with_fused_nodes(
    """g (float[N] x, bool c) => (float[N] y) <int64[0] none = {}, float[N] outer> {
        outer = ai.hexopt.FusedMap:square(none, x)
        y = If(c) <then_branch = yes () => (float[N] a) { a = ai.hexopt.FusedMap:square(none, outer) },
                   else_branch = no () => (float[N] b) { b = ai.hexopt.FusedMap:square(none, x) }>
    }""",
    {"square": "f (sizes, a) => (b) { b = Mul(a, a) }"},
)

GATHER = with_fused_nodes(
    """g (float[N] x, int64[M] i) => (float[M] y) <int64[0] none = {}> { y = ai.hexopt.FusedMap:pick(none, x, i) }""",
    {"pick": "f (sizes, a, i) => (b) { b = Gather(a, i) }"},
)


def open_session(model, providers, options=None):
    provider.register()
    options = options or ort.SessionOptions()
    options.register_custom_ops_library(provider.library_path())
    return ort.InferenceSession(model.SerializeToString(), options, providers=providers)


def check_mixed(session):
    for rows in (3, 0, 5):
        x, keep = ramp(rows, 40), np.arange(rows).reshape(rows, 1) % 2 == 0
        y, counted = session.run(None, {"x": x, "keep": keep, "sizes": np.array([rows + 1])})
        assert_allclose(y, np.where(keep, 1, -1) * (x.astype(np.float64) @ WEIGHTS), rtol=1e-5)
        assert_array_equal(counted, np.ones(rows + 1, np.int64), strict=True)


def check_inside_if(session):
    for condition, power in ((True, 4), (False, 2)):
        assert_array_equal(session.run(None, {"x": ramp(5), "c": np.array(condition)})[0], ramp(5) ** power)


def check_gather(session):
    with pytest.raises(Fail, match=r"out of (range|data bounds)"):
        session.run(None, {"x": ramp(3), "i": np.array([3])})
    assert_array_equal(session.run(None, {"x": ramp(3), "i": np.array([2, 0])})[0], [3, 1])


def test_in_a_cpu_session_each_node_runs_its_function(tmp_path):
    session = open_session(MIXED, [CPU], profiling_options(tmp_path))
    check_mixed(session)
    assert {name: set(ops) for name, ops in ops_by_provider(session).items()} == {CPU: {"FusedMap", "FusedMatMul"}}


def test_weights_are_bound_once_as_constants(monkeypatch):
    models = []
    as_model = cpu_function._as_model
    monkeypatch.setattr(cpu_function, "_as_model", lambda kernel: models.append(as_model(kernel)) or models[-1])
    check_mixed(open_session(MIXED, [CPU]))
    (product,) = (model.graph for model in models if model.graph.name == "FusedMatMul")
    assert [value.name for value in product.input] == ["a"]
    assert [tensor.name for tensor in product.initializer] == ["sizes", "b"]


@pytest.mark.parametrize("keeps_value_info", [True, False])
def test_outputs_are_typed_without_a_conflict(capfd, keeps_value_info):
    model = type(MIXED).FromString(MIXED.SerializeToString())
    if not keeps_value_info:
        model.graph.ClearField("value_info")
    options = ort.SessionOptions()
    options.add_session_config_entry("session.strict_shape_type_inference", "1")
    session = open_session(model, [CPU], options)
    check_mixed(session)
    assert [output.shape for output in session.get_outputs()] == [["N", 48], ["M"]]
    assert capfd.readouterr().err == ""


def test_an_operand_of_unknown_rank_is_not_taken_for_a_scalar(capfd):
    model = with_fused_nodes(
        "g (float[] x) => (float[N, 2] y) <int64[0] none = {}> { y = ai.hexopt.FusedMap:negate(none, x) }",
        {"negate": "f (sizes, a) => (b) { b = Neg(a) }"},
    )
    session = open_session(model, [CPU])
    assert session.get_outputs()[0].shape == ["N", 2]
    assert_array_equal(session.run(None, {"x": ramp(3, 2)})[0], -ramp(3, 2))
    assert capfd.readouterr().err == ""


def test_cpu_nodes_inside_if():
    check_inside_if(open_session(INSIDE_IF, [CPU]))


def test_an_error_in_a_function_reaches_the_caller():
    check_gather(open_session(GATHER, [CPU]))


@pytest.mark.parametrize("neighbour", ["Identity", "Erf"], ids=["as float16", "promoted"])
@pytest.mark.parametrize(
    "body",
    [
        "two = Constant<value = float16 {16384}>()  b = Mul(a, two)",
        "wide = Cast<to = 1>(a)  negative = Neg(wide)  b = Cast<to = 10>(negative)",
    ],
    ids=["constant", "casts"],
)
def test_float16(monkeypatch, neighbour, body):
    """The CPU provider computes `Erf` in float32, and then gives float32 to a custom op between two of them."""
    model = with_fused_nodes(
        f"""g (float16[N] x) => (float16[N] y) <int64[0] none = {{}}, float16[N] b> {{
            a = {neighbour}(x)
            b = ai.hexopt.FusedMap:scale(none, a)
            y = {neighbour}(b)
        }}""",
        {"scale": f"f (sizes, a) => (b) {{ {body} }}"},
    )
    promoted = []
    promote = cpu_function._promote
    monkeypatch.setattr(cpu_function, "_promote", lambda graph: promoted.append(promote(graph)))
    feeds = {"x": (ramp(6) / 16).astype(np.float16)}
    (expected,) = ort.InferenceSession(model.SerializeToString(), providers=[CPU]).run(None, feeds)
    (result,) = open_session(model, [CPU]).run(None, feeds)
    assert_allclose(result, expected, rtol=2**-10, strict=True)
    assert bool(promoted) == (neighbour == "Erf")


def test_a_damaged_body_is_refused():
    model = type(GATHER).FromString(GATHER.SerializeToString())
    model.graph.node[0].attribute[0].s = model.graph.node[0].attribute[0].s[8:]
    with pytest.raises((Fail, RuntimeException), match="does not match its hash"):
        open_session(model, [CPU])


@pytest.mark.device
def test_with_the_library_the_provider_still_takes_whole_partitions(tmp_path):
    session = open_session(MIXED, [PROVIDER], profiling_options(tmp_path))
    check_mixed(session)
    assert {name: set(ops) for name, ops in ops_by_provider(session).items()} == {PROVIDER: {"partition"}}


@pytest.mark.device
@pytest.mark.parametrize("with_library", [False, True])
def test_the_provider_runs_fused_nodes_inside_if(tmp_path, with_library):
    provider.register()
    options = profiling_options(tmp_path)
    if with_library:
        options.register_custom_ops_library(provider.library_path())
    session = ort.InferenceSession(INSIDE_IF.SerializeToString(), options, providers=[PROVIDER])
    check_inside_if(session)
    assert CPU not in ops_by_provider(session)


@pytest.mark.device
def test_on_a_device_each_node_replays_a_plan(tmp_path):
    """The CUDA provider needs onnxruntime-gpu and a GPU. Ours gives a custom op the same things, a stream and device
    memory, if the op is registered under its name and claimed node by node. Ops cannot be undefined again."""
    run_python(f"""
        from pathlib import Path
        from hexopt import provider
        from hexopt.ep import custom_op, device, ort_api, session
        from hexopt.ep.ort_graph import OrtGraph
        from tests.ep.test_custom_op import *

        def claim_each_node(self, graph, support):
            for node, handle in OrtGraph(graph).handles.items():
                if node.domain == "ai.hexopt":
                    ort_api.call("EpGraphSupportInfo_AddSingleNode", support, handle)

        provider.register()
        session.Session.claim = claim_each_node
        custom_op.define_ops(PROVIDER, device.default_kind())

        mixed = open_session(MIXED, [PROVIDER], profiling_options(Path({str(tmp_path)!r})))
        check_mixed(mixed)
        ops = ops_by_provider(mixed)
        assert list(ops) == [PROVIDER] and set(ops[PROVIDER]) == {{"FusedMap", "FusedMatMul"}}, ops
        check_inside_if(open_session(INSIDE_IF, [PROVIDER]))
        check_gather(open_session(GATHER, [PROVIDER]))
        from tests.ep.capturing import check_captures
        check_captures()
        on_the_cpu = open_session(MIXED, [CPU])
    """)
