"""An output that is bound to the memory of an input."""

import numpy as np
import pytest

from hexopt import sim
from tests.ep.toy import bind, on_device
from tests.harness import assert_close, cpu_session, device_session, parse, random

pytestmark = pytest.mark.device

MIRROR = "g (float[n,n] x) => (float[n,n] y) { t = Transpose(x)  y = Sub(t, x) }"
AFTER_A_BARRIER = """g (float[n,n] x) => (float[n,n] y, float[?] z) {
    y = Neg(x)  r = ReduceSum<keepdims=0>(y, first)  keep = Greater(r, zero)  z = Compress(x, keep) }"""


@pytest.mark.parametrize("text", [MIRROR, AFTER_A_BARRIER], ids=["one kernel", "a later domain"])
def test_a_state_is_updated_in_place(text):
    model = parse(text, first=np.array([0]), zero=np.float32(0))
    session, state = device_session(model), on_device(expected := random(40, 40))
    session.run_with_iobinding(bind(session, x=state, y=on_device(expected)))
    for _ in range(2):
        session.run_with_iobinding(binding := bind(session, x=state, y=state))
        expected, *others = cpu_session(model).run(None, {"x": expected})
        assert_close(binding.copy_outputs_to_cpu(), [expected, *others])


@pytest.mark.usefixtures("simulator")
def test_only_then_is_the_input_copied():
    session, x, y = device_session(parse(MIRROR)), on_device(random(4, 4)), on_device(random(4, 4))
    copies = []
    for output in (y, x, x, y):
        with sim.driver_calls() as calls:
            session.run_with_iobinding(bind(session, x=x, y=output))
        copies.append(calls.count("cuMemcpyDtoDAsync_v2"))
    assert copies == [0, 1, 1, 0]
