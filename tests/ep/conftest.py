import pytest

from tests.ep import toy


@pytest.fixture
def toy_compiler(monkeypatch):
    toy.install(monkeypatch.setattr)


@pytest.fixture
def simulator(monkeypatch):
    """For a test that needs the simulator's checks or counters, whatever device the others run on."""
    monkeypatch.setenv("HEXOPT_DEVICE", "sim")
