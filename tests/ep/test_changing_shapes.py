"""Sessions whose inputs change size from run to run: what enters Python, what threads get, and what memory stays."""

import ctypes
import gc
import itertools
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from numpy.testing import assert_array_equal
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

from hexopt import sim
from hexopt.ep.device import KINDS
from hexopt.ep.replay import Replayable
from hexopt.graph.save import to_proto
from models.synthetic import TINY
from tests.harness import PROVIDER, assert_close, cpu_session, device_session, optimized, parse, random
from tools import null_device

MOST_VARIANTS = 64
LAYER = "g (float[N,8] x) => (float[N,8] y) { a = Softmax(x)  b = CumSum(a, axis)  y = Add(b, w) }"


@pytest.fixture(scope="module")
def layer():
    return optimized(parse(LAYER, axis=np.array(1), w=random(8)))


@pytest.fixture
def variants(monkeypatch):
    """A weak reference to the result of each call from the bridge into Python."""
    made, specialize = [], Replayable.specialize

    def recording(self, key):
        made.append(weakref.ref(variant := specialize(self, key)))
        return variant

    monkeypatch.setattr(Replayable, "specialize", recording)
    return made


class MallocInfo(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 4), ("mapped", ctypes.c_size_t), ("between", ctypes.c_size_t * 2),
                ("in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))  # fmt: skip


def host_bytes():
    """What malloc and Python have handed out, which unlike the resident set does not depend on fragmentation."""
    gc.collect()
    if (mallinfo := getattr(ctypes.CDLL(None), "mallinfo2", None)) is None:
        pytest.skip("needs glibc 2.33")
    mallinfo.restype = MallocInfo
    info = mallinfo()
    return info.mapped + info.in_use + 64 * sys.getallocatedblocks()


@pytest.mark.device
def test_a_new_size_does_not_enter_python(layer, variants):
    session, reference = device_session(layer), cpu_session(layer)
    for rows in (5, 6, 31, 2, 17):
        feed = {"x": random(rows, 8)}
        assert_close(session.run(None, feed), reference.run(None, feed))
    assert len(variants) == 1


@pytest.mark.device
def test_the_variant_used_longest_ago_is_dropped(variants):
    """Each axis of an input is either empty or not in a variant, and empty ones need no kernel."""
    session = device_session(optimized(parse("g (float[?,?,?,?,?,?,?] x) => (float[?,?,?,?,?,?,?] y) { y = Tanh(x) }")))
    shapes = list(itertools.product((0, 2), repeat=7))[:-1]
    for shape in shapes:
        session.run(None, {"x": np.zeros(shape, np.float32)})
    # Plans hold their variants, so these push out the plans of all others.
    for size in range(3, 300):
        session.run(None, {"x": np.zeros((size, *shapes[-1][1:]), np.float32)})
    assert [each() is not None for each in variants] == [False] * (len(shapes) - MOST_VARIANTS) + [True] * MOST_VARIANTS
    assert session.run(None, {"x": np.zeros(shapes[0], np.float32)})[0].shape == shapes[0]


@pytest.mark.device
def test_a_broken_guard_names_the_inputs_and_the_dimensions():
    session = device_session(optimized(parse("g (float[?,?] a, float[?,?] b) => (float[?,?] y) { y = MatMul(a, b) }")))
    session.run(None, {"a": random(2, 3), "b": random(3, 4)})
    with pytest.raises(Fail, match=r"check dimension 1 of input 'a' \(3\), dimension 0 of input 'b' \(5\)$"):
        session.run(None, {"a": random(2, 3), "b": random(5, 4)})


@pytest.mark.device
def test_8_threads_with_mixed_shapes_get_the_results_of_one(variants):
    model = optimized(to_proto(TINY["minilm"].build()))
    usual = TINY["minilm"].inputs(batch=2)
    feeds = [
        {name: each[:batch, :length] for name, each in usual.items()} for batch in (1, 2) for length in (2, 3, 5, 7)
    ]
    alone = device_session(model)
    expected = [alone.run(None, feed)[0] for feed in feeds]
    shared = device_session(model)  # which has seen no shape yet

    def work(thread):
        for turn in range(thread, thread + len(feeds)):
            assert_array_equal(shared.run(None, feeds[turn % len(feeds)])[0], expected[turn % len(feeds)])

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


@pytest.mark.usefixtures("simulator")
def test_memory_stays_flat_over_5000_runs_of_changing_shapes(layer):
    session, rows = device_session(layer), random(400, 8)
    # More shapes than there are plans, so every run makes one and drops one.
    lengths = itertools.cycle(np.random.default_rng(0).permutation(300) + 2)

    def after(runs):
        for length in itertools.islice(lengths, runs):
            session.run(None, {"x": rows[:length]})
        return host_bytes(), sim.allocated_bytes()

    (host, device), (later_host, later_device) = after(600), after(5100)
    assert later_device <= device
    assert later_host - host < 8 * 5100  # less than the smallest allocation for each run


@pytest.mark.usefixtures("simulator")
def test_memory_stays_flat_over_200_sessions(layer, monkeypatch):
    monkeypatch.setenv("HEXOPT_CACHE_MB", "0")  # so that each one lowers the model

    def after(sessions):
        for number in range(sessions):
            device_session(layer).run(None, {"x": random(2 + number % 7, 8)})
        return host_bytes(), sim.allocated_bytes()

    (host, device), (later_host, later_device) = after(30), after(200)
    assert later_device == device
    assert later_host - host < 1000 * 200


def test_no_weight_stays_on_the_host(monkeypatch, tmp_path):
    """Not on the simulator, whose device memory is the host's."""
    monkeypatch.setitem(KINDS, null_device.NAME, null_device.NullDevice)
    monkeypatch.setenv("HEXOPT_DEVICE", null_device.NAME)
    weight = random(1024, 1024)
    model = optimized(parse("g (float[N,1024] x) => (float[N,1024] y) { y = MatMul(x, w) }", w=weight))
    device_session(model).run(None, {"x": random(1, 1024)})
    onnx.save(model, path := tmp_path / "model.onnx")  # a session keeps the bytes that it is given
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
    before, session = host_bytes(), ort.InferenceSession(path, options, providers=[PROVIDER])
    session.run(None, {"x": random(1, 1024)})
    assert host_bytes() - before < weight.nbytes / 10


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize(
    "nodes",
    [
        pytest.param("a = Add(x, w)  b = Softmax(a)  y = Mul(b, w)", id="two kernels"),
        pytest.param("a = Add(x, w)  b = Det(a)  y = Mul(b, w)", id="two partitions"),
        pytest.param(
            """y = If(c) <then_branch = t () => (float[?,?] p) { p = Add(x, w) },
                          else_branch = e () => (float[?,?] q) { q = Mul(x, w) }>""",
            id="two branches",
        ),
    ],
)
def test_a_weight_is_on_the_device_once(nodes):
    weight = random(256, 256)
    model = optimized(parse(f"g (float[256,256] x, bool c) => (float[?,?] y) {{ {nodes} }}", w=weight))
    gc.collect()
    before, _session = sim.allocated_bytes(), device_session(model)
    assert sim.allocated_bytes() - before == weight.nbytes


@pytest.mark.usefixtures("simulator")
def test_sessions_share_a_weight_only_if_every_byte_is_equal():
    def session_with(weight):
        return device_session(
            optimized(parse("g (float[256,256] x) => (float[256,256] y) { y = Add(x, w) }", w=weight))
        )

    weights = [random(256, 256) for _ in range(3)]
    weights[2][0, 1] += 1  # between the bytes that are sampled
    gc.collect()
    before, sessions = sim.allocated_bytes(), list(map(session_with, weights))
    assert sim.allocated_bytes() - before == 2 * weights[0].nbytes
    del sessions[0], weights[0]
    for session, weight in zip(sessions, weights, strict=True):
        assert_array_equal(session.run(None, {"x": np.zeros_like(weight)})[0], weight)


def test_an_optimized_file_refuses_dimensions_of_one_name_that_differ():
    """The optimizer has removed the Expand, so one row would come out where the original gives five."""
    text = """g (float[{0},4] x, float[{0},4] u) => (float[{0},4] y, float[{0},4] z) {{
        s = Shape(u)  e = Expand(x, s)  y = Neg(e)  z = Abs(u) }}"""
    feed = {"x": random(1, 4), "u": random(5, 4)}
    session = device_session(optimized(parse(text.format("n"))))
    with pytest.raises(
        Fail, match=r"dimension 0 of 'x' is 1 and dimension 0 of 'u' is 5, but the model names both 'n'"
    ):
        session.run(None, feed)
    assert session.run(None, feed | {"u": random(1, 4)})[0].shape == (1, 4)
    assert device_session(optimized(parse(text.format("?")))).run(None, feed)[0].shape == (5, 4)
