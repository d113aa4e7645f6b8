"""Plans, replayed by the bridge through the execution provider."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest
from numpy.testing import assert_array_equal

from hexopt.ep.device import default_kind, open_device
from tests.ep import toy
from tests.ep.placement import ops_by_provider, profiling_options
from tests.ep.toy import DOUBLE, PROVIDER, open_session, parse, ramp

pytestmark = [pytest.mark.device, pytest.mark.usefixtures("toy_compiler")]

MOST_PLANS = 256


def test_a_partition_runs_with_its_weights_and_scratch(tmp_path):
    weights = ramp(2000)
    model = parse("g (float[N, 2000] x) => (t, y) { s = Neg(x)  t = Add(s, w)  y = Neg(t) }", w=weights)
    session = open_session(model, profiling_options(tmp_path))
    t, y = session.run(None, {"x": ramp(3, 2000)})
    assert_array_equal(t, weights - ramp(3, 2000))
    assert_array_equal(y, -t)
    assert ops_by_provider(session) == {PROVIDER: ["partition"]}


def test_python_is_entered_once_for_each_shape():
    session = open_session(DOUBLE)
    for length in (5, 9, 5, 9, 5):
        assert_array_equal(session.run(None, {"x": ramp(length)})[0], -2 * ramp(length))
    assert toy.Executable.planned == [((5,),), ((9,),)]


def test_the_plan_cache_drops_what_was_used_longest_ago():
    session = open_session(DOUBLE)
    for length in [*range(1, MOST_PLANS + 1), 1, MOST_PLANS + 1]:
        session.run(None, {"x": ramp(length)})
    toy.Executable.planned.clear()
    for length in (1, 3, 2):
        assert_array_equal(session.run(None, {"x": ramp(length)})[0], -2 * ramp(length))
    assert toy.Executable.planned == [((2,),)]


def test_shapes_with_the_same_dimensions_in_a_row_are_different_keys():
    session = open_session("g (float[] a, float[] b) => (float[] y) { y = Add(a, b) }")
    assert session.run(None, {"a": ramp(2, 2), "b": ramp(2)})[0].shape == (2, 2)
    assert session.run(None, {"a": ramp(2), "b": ramp(2, 2)})[0].shape == (2,)
    assert session.run(None, {"a": ramp(), "b": ramp()})[0].shape == ()


def test_the_values_of_a_size_input_belong_to_the_key():
    session = open_session("g (float[1] x, int64[R] s) => (float[] y) { z = ConstantOfShape(s)  y = Add(z, x) }")
    for shape in ((2, 3), (3, 2), (2, 3), (), (4,)):
        (y,) = session.run(None, {"x": ramp(1), "s": np.array(shape, np.int64)})
        assert_array_equal(y, np.ones(shape, np.float32), strict=True)
    assert len(toy.Executable.planned) == 4


def test_empty_tensors():
    assert open_session(DOUBLE).run(None, {"x": ramp(0)})[0].shape == (0,)


def test_a_partition_whose_results_are_never_read():
    session = open_session("g (float[N] x) => (float[N] y) { t = Neg(x)  unread = Neg(t)  y = Abs(x) }")
    assert_array_equal(session.run(None, {"x": ramp(3)})[0], ramp(3))


def test_cpu_nodes_before_between_and_after_partitions(tmp_path):
    text = "g (float[N] x) => (float[N] y) { a = Abs(x)  b = Neg(a)  c = Floor(b)  d = Add(c, b)  y = Ceil(d) }"
    session = open_session(text, profiling_options(tmp_path))
    x = ramp(7) / 4
    assert_array_equal(session.run(None, {"x": x})[0], np.ceil(np.floor(-x) - x))
    ops = ops_by_provider(session)
    assert ops["CPUExecutionProvider"] == ["Abs", "Floor", "Ceil"]
    assert sorted(ops[PROVIDER]) == ["MemcpyFromHost"] * 2 + ["MemcpyToHost"] * 2 + ["partition"] * 2


def test_empty_tensors_cross_between_providers():
    session = open_session("g (float[N] x) => (float[N] y) { a = Abs(x)  b = Neg(a)  y = Floor(b) }")
    assert session.run(None, {"x": ramp(0)})[0].shape == (0,)


def test_parallel_execution_mode():
    options = ort.SessionOptions()
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    text = "g (float[N] x) => (float[N] y) { a = Abs(x)  b = Neg(x)  c = Floor(b)  y = Add(a, c) }"
    assert_array_equal(open_session(text, options).run(None, {"x": ramp(6)})[0], np.zeros(6))


def test_partitions_inside_if_read_outer_values_and_weights(tmp_path):
    model = parse(
        """g (float[N, 2000] x, bool c) => (float[N, 2000] y) {
            outer = Neg(x)
            y = If(c) <
                then_branch = yes () => (float[N, 2000] a) { a = Add(outer, w) },
                else_branch = no () => (float[N, 2000] b) { f = Abs(outer)  b = Add(f, x) }>
        }""",
        w=ramp(2000),
    )
    session = open_session(model, profiling_options(tmp_path))
    x = ramp(2, 2000)
    assert_array_equal(session.run(None, {"x": x, "c": np.array(True)})[0], ramp(2000) - x)
    assert_array_equal(session.run(None, {"x": x, "c": np.array(False)})[0], 2 * x)
    assert sorted(ops_by_provider(session)["CPUExecutionProvider"]) == ["Abs", "If", "If"]


def test_an_overridable_initializer_is_an_input():
    session = open_session(parse("g (float[3] x, float[3] w) => (float[3] y) { y = Add(x, w) }", w=ramp(3)))
    assert_array_equal(session.run(None, {"x": ramp(3)})[0], 2 * ramp(3))
    assert_array_equal(session.run(None, {"x": ramp(3), "w": -ramp(3)})[0], np.zeros(3))


def test_io_binding_keeps_tensors_on_the_device():
    session = open_session(DOUBLE)
    value = ort.OrtValue.ortvalue_from_numpy(ramp(6), "cuda")
    for _ in range(2):
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", value)
        binding.bind_output("y", "cuda")
        session.run_with_iobinding(binding)
        (value,) = binding.get_outputs()
        assert value.device_name() == "cuda"
    assert_array_equal(value.numpy(), 4 * ramp(6))


@pytest.mark.parametrize(("input_offset", "output_offset"), [(0, 0), (1, 0), (0, 3), (2, 1)])
def test_addresses_that_the_user_binds_need_not_be_aligned(input_offset, output_offset):
    # The second launch reads the first one's output with a 128-bit load.
    session = open_session("g (float[N] x) => (float[N] y, float[N] z) { y = Neg(x)  z = Neg(y) }")
    source = open_device(default_kind()).upload(ramp(12))
    target = ort.OrtValue.ortvalue_from_numpy(np.zeros(12, np.float32), "cuda")
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, (8,), source.address + 4 * input_offset)
    binding.bind_output("y", "cuda", 0, np.float32, (8,), target.data_ptr() + 4 * output_offset)
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    expected = np.zeros(12, np.float32)
    expected[output_offset : output_offset + 8] = -ramp(12)[input_offset : input_offset + 8]
    assert_array_equal(target.numpy(), expected)


def test_concurrent_runs_of_one_session():
    session = open_session("g (float[N] x) => (float[N] y) { a = Neg(x)  b = Add(a, a)  c = Abs(b)  y = Neg(c) }")

    def work(thread):
        for step in range(40):
            x = ramp(200 + step % 3) + 1000 * thread
            assert_array_equal(session.run(None, {"x": x})[0], -2 * x)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
