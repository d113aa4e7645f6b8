"""Where a session's work goes, and how data gets there: devices, streams and copies."""

import gc

import numpy as np
import onnxruntime as ort
import pytest
from numpy.testing import assert_array_equal
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

from hexopt import sim
from tests.ep.toy import DOUBLE, PICK, PROVIDER, bind, on_device, open_session, parse, ramp, without_waiting
from tests.sim.driver import NON_BLOCKING, Gpu, driver_library

pytestmark = pytest.mark.usefixtures("toy_compiler")

STAGE_BYTES, ENOUGH_STAGES = 2**20, 16
ONE = int(np.float32(1).view(np.uint32))


@pytest.fixture
def gpu():
    """The user's own hold on the device."""
    gpu = Gpu(driver_library())
    yield gpu
    gpu.close()


@pytest.mark.device
@pytest.mark.parametrize("n_bytes", [1, STAGE_BYTES, STAGE_BYTES + 1, (ENOUGH_STAGES + 2) * STAGE_BYTES + 5])
def test_a_copy_of_any_length_arrives(n_bytes):
    data = np.frombuffer(np.random.default_rng(0).bytes(n_bytes), np.uint8)
    assert np.array_equal(on_device(data).numpy(), data)


@pytest.mark.usefixtures("simulator")
def test_host_copies_go_through_pinned_memory_and_only_a_download_waits():
    model = parse("g (float[N] x) => (float[N] y) { t = Neg(x)  y = Add(t, w) }", w=ramp(2000))
    with sim.driver_calls() as calls:
        session = open_session(model)
        session.run(None, {"x": ramp(2000)})
    assert not [name for name in calls if "pageable" in name]
    with sim.driver_calls() as calls:
        assert not session.run(None, {"x": ramp(2000)})[0].any()
    work = [name for name in calls if name.startswith(("cuMem", "cuGraphLaunch")) or "Synchronize" in name]
    assert work[:4] == ["cuMemcpyHtoDAsync_v2", "cuGraphLaunch", "cuMemcpyDtoHAsync_v2", "cuStreamSynchronize"]


@pytest.mark.device
def test_more_queued_uploads_than_stages():
    names = [f"x{number}" for number in range(2 * ENOUGH_STAGES + 3)]
    sums = " ".join(f"s{number + 1} = Add(s{number}, {name})" for number, name in enumerate(names))
    inputs = ", ".join(f"float[3] {name}" for name in ("s0", *names))
    session = open_session(f"g ({inputs}) => (float[3] s{len(names)}) {{ {sums} }}")
    feed = {name: ramp(3) * number**2 for number, name in enumerate(("s0", *names))}
    assert_array_equal(session.run(None, feed)[0], sum(feed.values()))


@pytest.mark.device
def test_a_run_follows_the_default_stream(gpu):
    session, x = open_session(DOUBLE), on_device(ramp(4))
    binding = bind(session, x=x)
    gpu.call("cuMemsetD32Async", x.data_ptr(), ONE, 4, None)
    session.run_with_iobinding(binding)
    assert_array_equal(binding.copy_outputs_to_cpu()[0], [-2] * 4)


@pytest.mark.device
def test_memory_that_one_stream_has_yet_to_read_is_not_written_by_another():
    first, second, y = open_session(DOUBLE), open_session(DOUBLE), on_device(ramp(9))
    binding = bind(first, x=on_device(ramp(9)))
    first.run_with_iobinding(binding)
    first.run_with_iobinding(bind(first, x=binding.get_outputs()[0], y=y), without_waiting())
    del binding
    assert_array_equal(second.run(None, {"x": 7 * ramp(9)})[0], -14 * ramp(9))
    assert_array_equal(y.numpy(), 4 * ramp(9))


@pytest.mark.device
@pytest.mark.parametrize("is_default", [False, True])
def test_a_run_is_ordered_on_the_users_stream(gpu, is_default):
    stream = 0 if is_default else gpu.create("cuStreamCreate", NON_BLOCKING)
    session = open_session(DOUBLE, user_compute_stream=str(stream))
    x, y, copied = on_device(ramp(4)), on_device(ramp(4)), gpu.empty(4)
    gpu.call("cuMemsetD32Async", x.data_ptr(), ONE, 4, stream)
    session.run_with_iobinding(bind(session, x=x, y=y), without_waiting())
    gpu.call("cuMemcpyDtoDAsync_v2", copied.address, y.data_ptr(), copied.nbytes, stream)
    gpu.call("cuStreamSynchronize", stream)
    assert_array_equal(copied.get(), [-2] * 4)
    assert_array_equal(session.run(None, {"x": ramp(4)})[0], -2 * ramp(4))


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize(("text", "waits"), [(DOUBLE, 0), (PICK, 1)], ids=["no faults", "faults"])
def test_a_run_that_need_not_wait_does_so_only_for_its_fault_word(gpu, text, waits):
    session = open_session(text, user_compute_stream=str(gpu.create("cuStreamCreate", NON_BLOCKING)))
    binding = bind(session, x=on_device(ramp(2)), i=on_device(np.array([1, 0])), y=on_device(ramp(2)))
    session.run_with_iobinding(binding)
    with sim.driver_calls() as calls:
        session.run_with_iobinding(binding, without_waiting())
    assert sum("Synchronize" in name for name in calls) == waits


@pytest.mark.device
def test_what_has_no_stream_follows_the_users(gpu):
    session = open_session(DOUBLE, user_compute_stream=str(gpu.create("cuStreamCreate", NON_BLOCKING)))
    y = on_device(ramp(4))
    session.run_with_iobinding(bind(session, x=on_device(ramp(4)), y=y), without_waiting())
    other = on_device(7 * ramp(4))  # in the block that x has just left
    assert_array_equal([y.numpy(), other.numpy()], [-2 * ramp(4), 7 * ramp(4)])


@pytest.mark.device
def test_a_users_stream_may_be_destroyed_after_its_sessions(gpu):
    stream, other = gpu.create("cuStreamCreate", NON_BLOCKING), open_session(DOUBLE)
    session = open_session(DOUBLE, user_compute_stream=hex(stream))
    binding = bind(session, x=on_device(ramp(4)))
    session.run_with_iobinding(binding)
    (kept,) = binding.get_outputs()
    del binding, session
    gc.collect()
    gpu.call("cuStreamDestroy_v2", stream)
    assert_array_equal(kept.numpy(), -2 * ramp(4))
    del kept  # its block goes to the next run
    assert_array_equal(other.run(None, {"x": ramp(4)})[0], -2 * ramp(4))


@pytest.mark.device
def test_the_provider_refuses_to_be_captured(gpu):
    stream = gpu.create("cuStreamCreate", NON_BLOCKING)
    session = open_session(DOUBLE, user_compute_stream=str(stream))
    binding = bind(session, x=on_device(ramp(4)), y=on_device(ramp(4)))
    with gpu.capture(stream), pytest.raises(RuntimeError, match="run it outside the capture"):
        session.run_with_iobinding(binding, without_waiting())


@pytest.mark.usefixtures("simulator")
class TestSecondDevice:
    def test_device_id(self):
        session = open_session(parse("g (float[N] x) => (y) { t = Neg(x)  y = Add(t, w) }", w=ramp(4)), device_id="1")
        assert_array_equal(session.run(None, {"x": 3 * ramp(4)})[0], -2 * ramp(4))
        binding = bind(session, 1, x=on_device(2 * ramp(4), 1))
        session.run_with_iobinding(binding)
        (y,) = binding.get_outputs()
        assert y.__dlpack_device__()[1] == 1
        assert_array_equal(y.numpy(), -ramp(4))

    def test_it_can_be_chosen_from_the_devices_on_offer(self):
        options = ort.SessionOptions()
        options.add_provider_for_devices([[each for each in ort.get_ep_devices() if each.ep_name == PROVIDER][1]], {})
        session = ort.InferenceSession(parse(DOUBLE).SerializeToString(), options)
        binding = bind(session, 1, x=on_device(ramp(4), 1))
        session.run_with_iobinding(binding)
        assert_array_equal(binding.copy_outputs_to_cpu()[0], -2 * ramp(4))

    def test_a_tensor_on_the_other_device_is_refused(self):
        session = open_session(DOUBLE, device_id="1")
        with pytest.raises((Fail, RuntimeError), match="a tensor on cuda:0 is needed on cuda:1"):
            session.run_with_iobinding(bind(session, 1, x=on_device(ramp(4))))

    def test_a_stream_of_the_other_device_is_refused(self, simulator, gpu):
        with pytest.raises(Fail, match="user_compute_stream: it is not a stream of device 1"):
            open_session(DOUBLE, device_id="1", user_compute_stream=str(gpu.create("cuStreamCreate", 0)))


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device_id": "2"}, "no device 2"),
        ({"device_id": "-1"}, "'device_id' is '-1', but it takes a whole number"),
        ({"user_compute_stream": "<Stream 7>"}, "takes a whole number"),
        ({"user_compute_stream": "2"}, "per-thread stream"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(Fail, match=message):
        open_session(DOUBLE, **options)
