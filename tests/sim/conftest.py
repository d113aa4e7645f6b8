import os

import pytest

from hexopt import sim
from tests.sim.driver import Gpu


@pytest.fixture
def gpu(request):
    """The simulator. A test marked `device` holds for hardware too, and runs there if HEXOPT_DEVICE says so."""
    on_hardware = request.node.get_closest_marker("device") and os.environ["HEXOPT_DEVICE"] == "cuda"
    device = Gpu("libcuda.so.1" if on_hardware else sim.library_path())
    yield device
    device.close()
