import os
from pathlib import Path

import pytest

# Device tests run on the simulator unless the caller names a GPU.
os.environ.setdefault("HEXOPT_DEVICE", "sim")
# Workers and runs share their compiled kernels, and leave the user's own cache alone.
os.environ.setdefault("HEXOPT_CACHE_DIR", str(Path(__file__).parents[1] / "build" / "cache"))


@pytest.fixture(autouse=True)
def stored_results(monkeypatch):
    """Tests replace parts of hexopt, which what it stores on disk does not allow for. Its own tests turn that on."""
    monkeypatch.setattr("hexopt.ep.caching.stored.is_enabled", False)
