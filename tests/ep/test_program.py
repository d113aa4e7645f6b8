"""Real models through partitions, programs and plans."""

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

from hexopt.ep.placement.placing import place
from hexopt.graph.load import load
from hexopt.kernels import Gpu
from tests.harness import (
    assert_close,
    assert_device_agrees,
    cpu_session,
    device_session,
    optimized,
    parse,
    random,
    run_on_device,
)
from tests.kernels.inspection import program_for


def accepts(program, *shapes):
    return program.variant().shapes.accepts([word for shape in shapes for word in (len(shape), *shape)])


ADD = "g (float[?,?] a, float[?,?] b) => (float[?,?] y) { y = Add(a, b) }"


def test_a_program_serves_every_size_that_its_guards_allow():
    program = program_for(optimized(parse(ADD)), [(1, 5), (1, 5)])
    assert accepts(program, (7, 3), (7, 3))
    assert not accepts(program, (7, 3), (1, 3))
    assert not accepts(program, (0, 3), (0, 3))


@pytest.mark.device
def test_broadcasting_is_decided_for_each_run():
    model = parse(ADD)
    pairs = [((2, 3), (2, 3)), ((1, 3), (4, 1)), ((4, 3), (1, 3)), ((1, 1), (1, 1)), ((0, 3), (1, 3)), ((5, 8), (5, 8))]
    feeds = [{"a": random(*a), "b": random(*b, seed=1)} for a, b in pairs]
    for feed, found in zip(feeds, run_on_device(optimized(model), *feeds), strict=True):
        assert_close(found, [feed["a"] + feed["b"]])


@pytest.mark.device
@pytest.mark.parametrize(
    ("text", "good", "bad", "complaint"),
    [
        (ADD, {"a": random(2, 3), "b": random(2, 3)}, {"b": random(2, 4)}, r"Add: shape \[2, 4\] cannot be broadcast"),
        (
            "g (float[4,2] a, int64[N] b) => (float[N,2] y) { [lookup] y = Gather(a, b) }",
            {"a": random(4, 2), "b": np.array([3, -4])},
            {"b": np.array([0, 2**32])},
            "'lookup': an index is out of range",
        ),
        (
            "g (int64[N] a, int64[N] b) => (int64[N] y) { y = Div(a, b) }",
            {"a": np.array([7, -7]), "b": np.array([2, 2])},
            {"b": np.array([1, 0])},
            "division by zero",
        ),
    ],
)
def test_bad_inputs_give_an_error_and_the_session_lives_on(text, good, bad, complaint):
    session = device_session(optimized(parse(text)))
    with pytest.raises(Fail, match=complaint):
        session.run(None, good | bad)
    assert_close(session.run(None, good), cpu_session(parse(text)).run(None, good))


@pytest.mark.device
@pytest.mark.parametrize(
    ("outputs", "launches"),
    [("float[?] a", 1), ("float[?] a, float[N,4] t", 2), ("float[?] a, float[?,2] b", 2), ("float[?] c", 1)],
)
def test_a_reshape_is_copied_only_where_two_ends_need_memory_of_their_own(outputs, launches):
    model = parse(f"""g (float[N,4] x) => ({outputs}) <int64[1] flat = {{-1}}, int64[2] pairs = {{-1, 2}}> {{
        t = Tanh(x)  a = Reshape(t, flat)  b = Reshape(t, pairs)  c = Reshape(x, flat) }}""")
    assert len(program_for(assert_device_agrees(model), [(3, 4)]).calls) == launches


@pytest.mark.device
def test_a_size_can_be_an_output():
    model = parse("g (float[N,4] x) => (float[?,4] y, int64[2] s) { y = Concat<axis=0>(x, x)  s = Shape(y) }")
    assert_device_agrees(model, {"N": 3}, {"N": 0})


def test_partitions_never_enclose_a_node_that_they_leave_out():
    model = optimized(
        parse("""g (float[4,4,4] x) => (float[4,4] y) {
        a = Softmax(x)  h = Det(a)  b = Softmax<axis=0>(a)  y = MatMul(h, b) }""")
    )
    groups = [[node.outputs[0].name for node in each.nodes] for each in place(load(model), Gpu(), "all").partitions]
    assert groups == [["a", "b"], ["y"]]
