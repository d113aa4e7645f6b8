"""Every failure reaches the caller with its cause, nothing falls back to the CPU, and the session lives on."""

import dataclasses

import numpy as np
import onnxruntime as ort
import pytest
from numpy.testing import assert_array_equal
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

from hexopt import sim
from hexopt.base.errors import ModelError
from hexopt.ep import device
from hexopt.ep.placement import claims
from hexopt.ep.programs.plan import Argument, Space
from tests.ep import toy
from tests.ep.processes import run_python
from tests.ep.toy import DOUBLE, PROVIDER, open_session, parse, ramp

pytestmark = pytest.mark.usefixtures("toy_compiler")


def raising(error):
    def function(*_, **__):
        raise error

    return function


def assert_usable(double, length=4):
    assert_array_equal(double.run(None, {"x": ramp(length)})[0], -2 * ramp(length))
    assert double.get_providers()[0] == PROVIDER


@pytest.fixture
def no_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(device, "CUDA_DRIVER", str(tmp_path / "libcuda.so.1"))
    monkeypatch.setattr(device, "_open_devices", {})
    monkeypatch.delenv("HEXOPT_DEVICE")


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.parametrize("text", [DOUBLE, "g (float[N] x) => (float[N] y) { y = Abs(x) }"])
def test_without_a_gpu_no_session_is_created(text):
    with pytest.raises(Fail, match=r"no usable GPU: cannot load the NVIDIA driver: .*libcuda.*HEXOPT_DEVICE=sim"):
        ort.InferenceSession(parse(text).SerializeToString(), providers=[PROVIDER])


@pytest.mark.usefixtures("no_gpu")
def test_without_a_gpu_a_model_with_no_nodes_does_not_run():
    with pytest.raises(Fail, match="no usable GPU"):
        open_session("g (float[N] x) => (float[N] x) {}").run(None, {"x": ramp(2)})


def test_the_device_option_wins_over_the_environment(monkeypatch):
    monkeypatch.setenv("HEXOPT_DEVICE", "abacus")
    with pytest.raises(Fail, match=r"unknown device 'abacus'.*cuda, sim"):
        open_session(DOUBLE)
    assert_usable(open_session(DOUBLE, device="sim"))


def test_an_unknown_option_is_refused():
    with pytest.raises(Fail, match=r"no option 'devise'; did you mean 'device'\? all options: device, "):
        open_session(DOUBLE, devise="sim")


def test_a_model_with_nothing_to_claim_warns_once():
    with pytest.warns(UserWarning, match="runs no node of this model: 'y' .Abs.: it is no toy") as caught:
        open_session("g (float[N] x) => (float[N] y) { y = Abs(x) }")
    assert len(caught) == 1


@pytest.mark.filterwarnings("error")
def test_a_model_whose_only_partitions_are_in_subgraphs_does_not_warn():
    open_session("""g (float[N] x, bool c) => (float[N] y) {
        y = If(c) <then_branch = t () => (float[N] a) { a = Neg(x) }, else_branch = e () => (float[N] b) { b = Abs(x) }>
    }""")


def test_an_exception_while_partitioning(monkeypatch):
    monkeypatch.setattr(claims, "place", raising(KeyError("planted")))
    with pytest.raises(Fail, match=r"(?s)KeyError: 'planted'.*test_failures.py"):
        open_session(DOUBLE)


def test_an_exception_while_compiling_a_partition(monkeypatch):
    monkeypatch.setattr(toy.Executable, "__init__", raising(ModelError("node 'é' is planted")))
    with pytest.raises(Fail, match=r"node 'é' is planted$"):
        open_session(DOUBLE)


@pytest.mark.device
@pytest.mark.parametrize(
    "error", [ValueError("planted"), KeyboardInterrupt("planted"), ModelError("planted" + "é" * 9000)]
)
def test_an_exception_while_planning(monkeypatch, error):
    double = open_session(DOUBLE)
    with monkeypatch.context() as patch, pytest.raises(Fail, match="planted"):
        patch.setattr(toy.Executable, "plan", raising(error))
        double.run(None, {"x": ramp(4)})
    assert_usable(double)


@pytest.mark.device
def test_ctrl_c_that_is_due_as_a_hook_begins():
    """It is raised before the hook's first line. Between two calls that `map` makes, Python handles no signal."""
    printed = run_python("""
        import _thread, functools, operator, signal, sys
        from tests.harness import device_session, parse, random
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.unraisablehook = lambda _: None
        session, feed = device_session(parse("g (float[N] x) => (y) { y = Neg(x) }")), {"x": random(4)}
        run = functools.partial(session._sess.run, ["y"], feed, None)
        for _ in range(2):  # a first run also calls the hook that writes the log
            try:
                list(map(operator.call, [_thread.interrupt_main, run]))
            except Exception as error:
                print("hexopt was interrupted" in str(error))
        print((run()[0] == -feed["x"]).all())
    """)
    assert printed.split() == ["True"] * 3


@pytest.mark.device
def test_a_kernel_that_does_not_compile(monkeypatch):
    double = open_session(DOUBLE)
    with monkeypatch.context() as patch, pytest.raises(Fail, match=r'(?s)toy does not compile.*"planted" is undefined'):
        patch.setitem(toy.BODIES, "Add", "y[i] = planted;")
        double.run(None, {"x": ramp(4)})
    assert_usable(double)


@pytest.mark.device
def test_a_fault_word_names_its_cause_and_is_cleared():
    gather = open_session("g (float[N] x, int64[M] i) => (float[M] y) { y = Gather(x, i) }")
    with pytest.raises(Fail, match=toy.INDEX_FAULT):
        gather.run(None, {"x": ramp(4), "i": np.array([1, 4])})
    assert_array_equal(gather.run(None, {"x": ramp(4), "i": np.array([1, 3])})[0], [2, 4])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"arguments": (Argument(Space.INPUT, 1),)}, "does not exist"),
        ({"blocks": 2**32 + 1}, "needs 4294967297 blocks"),
        ({"threads": 2048}, "kernel Neg: cu\\w+ failed with CUDA_ERROR_INVALID_VALUE"),
    ],
)
def test_a_launch_that_cannot_work(monkeypatch, change, message):
    launch = toy.Launch
    monkeypatch.setattr(toy, "Launch", lambda *fields: dataclasses.replace(launch(*fields), **change))
    with pytest.raises(Fail, match=message):
        open_session(DOUBLE).run(None, {"x": ramp(4)})


@pytest.mark.usefixtures("simulator")
def test_a_simulator_report(monkeypatch):
    double = open_session(DOUBLE)
    # One element too far, in a tensor whose size a pool on a GPU would round up.
    with monkeypatch.context() as patch, pytest.raises(Fail, match=r"(?si)out.of.bounds.*in kernel toy.*ld\.global"):
        patch.setitem(toy.BODIES, "Neg", "y[i] = a[i + 1];")
        double.run(None, {"x": ramp(5)})
    assert_usable(double)


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize("tensors_that_fit", [0, 1, 2], ids=["input", "output", "scratch"])
def test_running_out_of_memory(tensors_that_fit):
    double = open_session(DOUBLE)
    x = ramp(2**18)
    limit = sim.allocated_bytes() + tensors_that_fit * x.nbytes + x.nbytes // 2
    with sim.memory_limit(limit):
        with pytest.raises(Fail, match=f"out of device memory: cannot allocate {x.nbytes} bytes"):
            double.run(None, {"x": x})
        assert_usable(double)


@pytest.mark.usefixtures("simulator")
def test_weights_that_do_not_fit():
    model = parse("g (float[N] x) => (float[N] y) { y = Add(x, w) }", w=ramp(2**18))
    with sim.memory_limit(sim.allocated_bytes() + 1000), pytest.raises(Fail, match="out of device memory"):
        open_session(model)
