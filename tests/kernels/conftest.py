import pytest

from hexopt.ep.device import default_kind, open_device


@pytest.fixture
def force(monkeypatch):
    def prefer(name):
        monkeypatch.setenv("HEXOPT_SIM_GPU", "h100")
        monkeypatch.setenv("HEXOPT_SCHEDULES", name)
        if open_device(default_kind()).compute_capability != (9, 0):
            pytest.skip("only an sm_90 GPU has wgmma")

    return prefer
