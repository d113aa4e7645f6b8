import pytest

from hexopt.base.errors import DeviceError
from hexopt.ep.nvrtc import compile_source

SCALE = 'extern "C" __global__ void scale(float* x) { x[threadIdx.x] *= 3; }'


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_a_real_architecture_gives_ptx_a_cubin_and_the_register_report(architecture):
    compiled = compile_source(SCALE, architecture)
    assert f".target {architecture}" in compiled.ptx
    assert compiled.cubin.startswith(b"\x7fELF")
    assert "0 bytes spill stores" in compiled.log


def test_denormals_are_flushed_as_in_a_raw_kernel():
    assert "mul.ftz.f32" in compile_source(SCALE, "compute_80").ptx


def test_an_error_has_the_kernel_and_the_compiler_s_message():
    with pytest.raises(DeviceError, match=r'(?s)kernel broken does not compile.*"planted" is undefined'):
        compile_source("int x = planted;", "sm_80", "broken")
