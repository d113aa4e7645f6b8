import pytest

from hexopt.ep import device
from tests.ep import toy


@pytest.fixture
def toy_compiler(monkeypatch):
    toy.install(monkeypatch.setattr)


@pytest.fixture
def simulator(monkeypatch):
    """For a test that needs the simulator's checks or counters, whatever device the others run on."""
    monkeypatch.setenv("HEXOPT_DEVICE", "sim")


@pytest.fixture
def unopened_simulator(simulator, monkeypatch):
    """The next session opens the device anew, as the first in a process does."""
    monkeypatch.setattr(device, "_open_devices", {})
