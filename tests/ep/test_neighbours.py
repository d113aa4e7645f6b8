"""Beside CuPy, PyTorch and the CUDA provider. Only a GPU can run these, so `tools/gpu_check.py` does."""

import numpy as np
import onnxruntime as ort
import pytest
from numpy.testing import assert_array_equal

from hexopt import provider
from hexopt.ep.device import default_kind
from tests.ep import capturing
from tests.ep.toy import DOUBLE, bind, on_device, open_session, ramp, without_waiting

CUDA = "CUDAExecutionProvider"

pytestmark = [pytest.mark.device, pytest.mark.skipif(default_kind() != "cuda", reason="needs a GPU")]


@pytest.mark.usefixtures("toy_compiler")
def test_cupy_arrays_on_a_cupy_stream():
    import cupy

    with cupy.cuda.Stream(non_blocking=True) as stream:
        session = open_session(DOUBLE, user_compute_stream=str(stream.ptr))
        x, y = (cupy.empty(2**20, cupy.float32) for _ in range(2))
        binding = bind(session, x=ort.OrtValue.from_dlpack(x), y=ort.OrtValue.from_dlpack(y))
        x.fill(1)
        for _ in range(8):
            session.run_with_iobinding(binding, without_waiting())
            x += y
        assert_array_equal(x.get(), 1)
        assert_array_equal(y.get(), 2)
        del binding, session


@pytest.mark.usefixtures("toy_compiler")
def test_pytorch_tensors_on_a_pytorch_stream():
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        session = open_session(DOUBLE, user_compute_stream=str(stream.cuda_stream))
        x, y = (torch.empty(2**20, device="cuda") for _ in range(2))
        binding = bind(session, x=ort.OrtValue.from_dlpack(x), y=ort.OrtValue.from_dlpack(y))
        x.fill_(1)
        for _ in range(8):
            session.run_with_iobinding(binding, without_waiting())
            x += y
        assert_array_equal(x.cpu().numpy(), 1)
        assert_array_equal(y.cpu().numpy(), 2)


@pytest.mark.skipif(CUDA not in ort.get_available_providers(), reason="needs onnxruntime-gpu")
def test_custom_ops_in_the_cuda_providers_graph():
    options = ort.SessionOptions()
    options.register_custom_ops_library(provider.library_path())
    providers = [(CUDA, {"enable_cuda_graph": "1"})]
    session = ort.InferenceSession(capturing.MODEL.SerializeToString(), options, providers, enable_fallback=False)
    i, y = on_device(np.zeros(capturing.LENGTH, np.int64)), on_device(ramp(capturing.LENGTH))
    binding = bind(session, x=on_device(ramp(4)), i=i, y=y, z=on_device(np.zeros(2, np.int64)))
    for kinds in (1, 2, 3, 4):
        i.update_inplace(indices := np.arange(capturing.LENGTH) % kinds)
        session.run_with_iobinding(binding)
        assert_array_equal(y.numpy(), (indices + 1).cumsum())
