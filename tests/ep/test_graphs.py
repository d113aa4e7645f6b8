"""A plan's launches as one CUDA graph, and the rest of what a repeated run asks of the driver."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

import hexopt
from hexopt import sim
from tests.ep import toy
from tests.ep.toy import DOUBLE, PICK, bind, on_device, open_session, ramp

MOST_GRAPHS = 32
BUILD, UPDATE, LAUNCH = "cuGraphInstantiateWithFlags", "cuGraphExecKernelNodeSetParams_v2", "cuGraphLaunch"
CHAIN = "g (float[N] x) => (float[N] y) { a = Neg(x)  b = Neg(a)  c = Add(b, b)  y = Neg(c) }"  # y = -2x


def work_of(function, *arguments):
    """Counts the calls that give the device something to do."""
    with sim.driver_calls() as calls:
        function(*arguments)
    return Counter(name for name in calls if name.startswith(("cuGraph", "cuLaunch", "cuMem")))


@pytest.mark.usefixtures("toy_compiler", "simulator")
class TestCalls:
    def test_a_repeated_run_is_one_graph_launch(self):
        session = open_session(CHAIN)
        binding = bind(session, x=on_device(ramp(5)), y=on_device(ramp(5)))
        assert work_of(session.run_with_iobinding, binding)[BUILD] == 1
        assert work_of(session.run_with_iobinding, binding) == {LAUNCH: 1}

    def test_new_addresses_update_only_the_nodes_that_use_them(self):
        session, y = open_session(CHAIN), on_device(ramp(5))
        first, second = (bind(session, x=on_device(scale * ramp(5)), y=y) for scale in (1, 3))
        session.run_with_iobinding(first)
        assert work_of(session.run_with_iobinding, second) == {UPDATE: 1, LAUNCH: 1}
        assert_array_equal(y.numpy(), -6 * ramp(5))

    def test_a_lone_kernel_needs_no_graph(self):
        session = open_session("g (float[N] x) => (float[N] y) { y = Neg(x) }")
        binding = bind(session, x=on_device(ramp(5)), y=on_device(ramp(5)))
        assert work_of(session.run_with_iobinding, binding) == {"cuLaunchKernel": 1}

    def test_the_fault_word_costs_no_fill_and_no_copy(self):
        session = open_session(PICK)
        binding = bind(session, x=on_device(ramp(5)), i=on_device(np.array([1])), y=on_device(ramp(1)))
        session.run_with_iobinding(binding)
        assert work_of(session.run_with_iobinding, binding) == {LAUNCH: 1}

    def test_graphs_are_bounded_and_go_with_their_session(self):
        open_session(DOUBLE).run(None, {"x": ramp(1)})
        before, session = sim.live_objects(), open_session(DOUBLE)
        for length in range(1, MOST_GRAPHS + 9):
            assert_array_equal(session.run(None, {"x": ramp(length)})[0], -2 * ramp(length))
        assert sim.live_objects() == before + 2 * MOST_GRAPHS  # each with its executable
        del session
        assert sim.live_objects() == before


@pytest.fixture
def two_kernels(simulator):
    """From the real compiler, whose variants serve many shapes."""
    model = toy.parse("g (float[N, 8] x) => (y) { s = CumSum(x, zero)  y = Softmax(s) }", zero=np.array(0))
    hexopt.register()
    session = open_session(model)

    def run(rows):
        x = np.sin(ramp(rows, 8))
        powers = np.exp(x.astype(np.float64).cumsum(0))
        assert_allclose(session.run(None, {"x": x})[0], powers / powers.sum(1, keepdims=True), rtol=1e-4)

    return run


def test_shapes_that_never_repeat_update_one_graph(two_kernels):
    two_kernels(17)
    work = sum((work_of(two_kernels, rows) for rows in range(19, 31, 2)), Counter())
    assert (work[BUILD], work[LAUNCH], work["cuLaunchKernel"]) == (0, 6, 0)
    assert work[UPDATE] >= 6


def test_a_passing_shape_leaves_the_graphs_of_repeated_ones_alone(two_kernels):
    for rows in (17, 19, 17, 19, 17, 19):
        two_kernels(rows)
    assert sum(work_of(two_kernels, rows)[BUILD] for rows in (21, 17, 23, 19, 25)) == 1


def test_threads_with_mixed_shapes(two_kernels):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(two_kernels, [17 + 2 * (step * step % 7) for step in range(96)]))


@pytest.mark.device
@pytest.mark.usefixtures("toy_compiler")
def test_an_update_does_not_reach_a_launch_that_is_queued():
    session = open_session(CHAIN)
    pairs = [(on_device(scale * ramp(5)), on_device(ramp(5))) for scale in range(4)]
    for x, y in pairs:
        session.run_with_iobinding(bind(session, x=x, y=y), toy.without_waiting())
    assert_array_equal([y.numpy() for _, y in pairs], [-2 * scale * ramp(5) for scale in range(4)])


@pytest.mark.device
@pytest.mark.usefixtures("toy_compiler")
def test_a_fault_in_a_graph_fails_only_its_own_run():
    session = open_session(PICK)

    def run(index):
        if index < 4:
            assert session.run(None, {"x": ramp(4), "i": np.array([index])})[0] == [-1 - index]
            return
        with pytest.raises(Fail, match=toy.INDEX_FAULT):
            session.run(None, {"x": ramp(4), "i": np.array([index])})

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(run, [0, 1, 9, 2, 3] * 6))


@pytest.mark.usefixtures("toy_compiler", "unopened_simulator")
def test_graphs_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("HEXOPT_CUDA_GRAPHS", "0")
    work = work_of(open_session(CHAIN).run, None, {"x": ramp(3)})
    assert (work["cuLaunchKernel"], work[LAUNCH]) == (4, 0)
