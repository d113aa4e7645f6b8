"""The pool of device memory, and what is left when sessions and the process end."""

import gc
import weakref

import onnxruntime as ort
import pytest
from numpy.testing import assert_array_equal
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

from hexopt import sim
from hexopt.ep import replay
from tests.ep import toy
from tests.ep.processes import run_python
from tests.ep.toy import DOUBLE, open_session, parse, ramp

pytestmark = pytest.mark.usefixtures("toy_compiler")


@pytest.fixture
def empty_pool(toy_compiler, simulator):
    """Closing a session empties the pool. The result is what other tests still hold."""
    gc.collect()
    open_session(DOUBLE)
    return sim.allocated_bytes()


def test_a_repeated_run_allocates_nothing(empty_pool):
    session = open_session(DOUBLE)
    session.run(None, {"x": ramp(1000)})
    held = sim.allocated_bytes()
    assert held == empty_pool + 3 * 4096
    for _ in range(5):
        session.run(None, {"x": ramp(1000)})
    assert sim.allocated_bytes() == held


def test_idle_memory_is_given_back_before_an_allocation_fails(empty_pool):
    session = open_session(DOUBLE)
    with sim.memory_limit(empty_pool + 4 * 44_000):
        for length in (8000, 9000, 10_000):
            assert_array_equal(session.run(None, {"x": ramp(length)})[0], -2 * ramp(length))


def test_a_growing_tensor_seldom_needs_the_driver(empty_pool):
    session = open_session(DOUBLE)
    with sim.driver_calls() as calls:
        for length in range(4000, 16_000, 250):
            session.run(None, {"x": ramp(length)})
    assert sum(call.startswith("cuMemAlloc") for call in calls) <= 3 * 5  # of 17 classes
    assert not any(call.startswith("cuMemFree") for call in calls)


def test_idle_memory_is_bounded(empty_pool):
    session = open_session(DOUBLE)
    for length in range(1000, 2000, 20):
        session.run(None, {"x": ramp(length)})
    one_run = 3 * 4 * 2048
    assert sim.allocated_bytes() - empty_pool <= 5 * one_run


@pytest.mark.usefixtures("empty_pool")
def test_reused_memory_counts_as_unwritten(monkeypatch):
    monkeypatch.setitem(toy.BODIES, "Neg", "")
    reader = open_session(DOUBLE)
    written = [ort.OrtValue.ortvalue_from_numpy(ramp(64), "cuda") for _ in range(3)]
    held = sim.allocated_bytes()
    del written
    with pytest.raises(Fail, match=r"(?s)unwritten.*in kernel toy"):
        reader.run(None, {"x": ramp(64)})
    assert sim.allocated_bytes() == held


def test_sessions_leave_nothing_behind(empty_pool, monkeypatch):
    alive = weakref.WeakSet()
    specialize = replay.Replayable.specialize

    def recording(self, key):
        alive.update([self, variant := specialize(self, key)])
        return variant

    monkeypatch.setattr(replay.Replayable, "specialize", recording)
    model = parse("g (float[N] x) => (float[N] y) { t = Neg(x)  y = Add(t, w) }", w=ramp(2000))
    for _ in range(50):
        session = open_session(model)
        session.run(None, {"x": ramp(2000)})
        assert len(alive) == 2
        del session
    assert not alive
    assert sim.allocated_bytes() == empty_pool


@pytest.mark.device
def test_the_process_ends_cleanly_with_everything_alive():
    printed = run_python("""
        import atexit, ctypes
        atexit.register(lambda: print(session.run(None, {"x": toy.ramp(3)})[0]))

        import onnxruntime as ort
        from tests.ep import toy

        toy.install()
        session = toy.open_session(toy.DOUBLE)
        value = ort.OrtValue.ortvalue_from_numpy(toy.ramp(4), "cuda")
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", value)
        binding.bind_output("y", "cuda")
        session.run_with_iobinding(binding)

        cycle = [toy.open_session(toy.parse("g (float[N] x) => (y) { y = Add(x, w) }", w=toy.ramp(4)))]
        cycle.append(cycle)
        cycle[0].run(None, {"x": toy.ramp(4)})
        never_freed = toy.open_session(toy.DOUBLE)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(never_freed))
    """)
    assert printed == "[-2. -4. -6.]\n"
