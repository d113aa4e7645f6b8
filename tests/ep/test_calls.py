"""Updates in place: when a kernel writes over its operand, and when it must not."""

import numpy as np
import pytest

from tests.ep.fused_models import with_fused_nodes
from tests.harness import assert_close, assert_device_agrees, cpu_session, parse, random, run_on_device
from tests.kernels.inspection import program_for

pytestmark = pytest.mark.device

BODIES = {
    "tanh": "f (int64[0] sizes, float[n,n] x) => (float[n,n] y) { y = Tanh(x) }",
    "add": "f (int64[0] sizes, float[n,n] a, float[n,n] b) => (float[n,n] y) { y = Add(a, b) }",
    "flip": "f (int64[0] sizes, float[n,n] x) => (float[n,n] y) { t = Transpose(x)  y = Add(x, t) }",
    "mix": "f (int64[0] sizes, float[n,n] a, float[n,n] b) => (float[n,n] y) { t = Transpose(b)  y = Add(a, t) }",
    "view": "f (int64[0] sizes, float[n,n] x) => (float[n,n] y) { y = Identity(x) }",
    "widen": "f (int64[0] sizes, float[n,n] x) => (double[n,n] y) { y = Cast<to=11>(x) }",
    "narrow": "f (int64[0] sizes, double[n,n] x) => (float[n,n] y) { y = Cast<to=1>(x) }",
}


@pytest.mark.parametrize(
    ("nodes", "pooled"),
    [
        pytest.param("a = tanh(x)  b = tanh(a)  y = add(b, x)", [], id="a chain lives in its output"),
        pytest.param("a = tanh(x)  b = tanh(a)  y = add(b, a)", ["a"], id="read again later"),
        pytest.param("a = tanh(x)  v = view(a)  b = tanh(a)  y = mix(b, v)", ["a"], id="a view is read later"),
        pytest.param("a = tanh(x)  y = flip(a)", ["a"], id="read at another element too"),
        pytest.param("a = tanh(x)  y = mix(a, a)", ["a"], id="read elsewhere under another name"),
        pytest.param("a = widen(x)  y = narrow(a)", ["a"], id="of another type"),
    ],
)
def test_a_map_overwrites_only_what_is_spent(nodes, pooled):
    for name in BODIES:
        nodes = nodes.replace(f"{name}(", f"ai.hexopt.FusedMap:{name}(none, ")
    model = with_fused_nodes(f"g (float[n,n] x) => (float[n,n] y) {{ {nodes} }}", BODIES, none=np.zeros(0, np.int64))
    assert [each.name for each in program_for(model, [(19, 19)]).variant().temporaries] == pooled
    feed = {"x": random(19, 19)}
    assert_close(*run_on_device(model, feed), cpu_session(model).run(None, feed))


@pytest.mark.parametrize(("outputs", "copies"), [("float[n,8] y", 0), ("float[n,8] y, float[n,8] table", 1)])
def test_a_scatter_adds_into_a_table_that_is_spent(outputs, copies):
    text = f"""g (float[n,8] x, float[5,8] updates) => ({outputs}) {{
        table = CumSum(x, axis)  y = ScatterND<reduction="add">(table, rows, updates) }}"""
    model = parse(text, axis=np.array(1), rows=np.array([[2], [0], [2], [1], [0]]))
    calls = program_for(assert_device_agrees(model), [(3, 8), (5, 8)]).calls
    assert [call.grid.name for call in calls] == ["scan", *["map"] * copies, "scatter"]
