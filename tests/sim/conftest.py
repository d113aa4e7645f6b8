import os
from contextlib import closing

import pytest

from hexopt import sim
from tests.sim.driver import Gpu

CAPABILITY_MAJOR = 75  # a CUdevice_attribute


@pytest.fixture
def gpu(request):
    """The simulator. A test marked `device` or `sm_90` runs on hardware instead if HEXOPT_DEVICE says so."""
    markers = {marker.name for marker in request.node.iter_markers()}
    on_hardware = markers & {"device", "sm_90"} and os.environ["HEXOPT_DEVICE"] == "cuda"
    with closing(Gpu("libcuda.so.1" if on_hardware else sim.library_path())) as device:
        if on_hardware and "sm_90" in markers and device.create("cuDeviceGetAttribute", CAPABILITY_MAJOR, 0) != 9:
            pytest.skip("needs an sm_90 GPU")
        yield device
