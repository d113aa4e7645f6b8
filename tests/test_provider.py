import sys

import onnxruntime as ort
import pytest

from hexopt import provider
from hexopt.base.errors import DeviceError
from hexopt.ep import bridge
from tests.ep.processes import run_python

ENTRY_POINTS = [provider.register, provider.library_path]


@pytest.fixture
def first_call(monkeypatch):
    monkeypatch.setattr(provider, "_prepare_library", provider._prepare_library.__wrapped__)


def test_registering_twice_registers_once():
    provider.register()
    once = [device.ep_name for device in ort.get_ep_devices()]
    provider.register()
    assert "HexoptExecutionProvider" in once
    assert [device.ep_name for device in ort.get_ep_devices()] == once


@pytest.mark.usefixtures("first_call")
@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_without_the_native_library(monkeypatch, entry_point):
    monkeypatch.setattr(bridge, "find_spec", lambda _: None)
    with pytest.raises(DeviceError, match=r"was not built.*no C compiler"):
        entry_point()


@pytest.mark.usefixtures("first_call")
@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_without_onnxruntime(monkeypatch, entry_point):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(DeviceError, match=r"needs ONNX Runtime.*pip install"):
        entry_point()


@pytest.mark.usefixtures("first_call")
@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_with_an_old_onnxruntime(monkeypatch, entry_point):
    monkeypatch.setattr(ort, "__version__", "1.9.1")
    with pytest.raises(DeviceError, match=r"1\.27 or later, and this is 1\.9\.1"):
        entry_point()


def test_the_library_refuses_to_load_without_its_python_side():
    printed = run_python(f"""
        import onnxruntime as ort
        try:
            ort.SessionOptions().register_custom_ops_library({provider.library_path()!r})
        except Exception as error:
            print(error)
    """)
    assert "call hexopt.library_path()" in printed
