import pytest

from hexopt import doctor

HEALTHY = {"onnxruntime": "1.30.0", "cupy-cuda13x": "14.2.0"}


@pytest.fixture
def cures(monkeypatch):
    """What the doctor prescribes for a machine with these wheels and a driver for this version of CUDA."""

    def examine(wheels, cuda):
        listed = [type("Wheel", (), {"name": name, "version": version}) for name, version in wheels.items()]
        monkeypatch.setattr(doctor.metadata, "distributions", lambda: listed)
        monkeypatch.setattr(doctor, "driver_cuda_version", lambda: cuda)
        monkeypatch.setattr(doctor, "_trial", lambda kind: doctor.Finding(kind, "tried"))
        monkeypatch.setattr(doctor.nvrtc.load_nvrtc(), "getVersion", lambda: (13, 0))
        return {each.subject: each.cure for each in doctor.examine("cuda") if each.cure}

    return examine


def test_a_kernel_runs(hexopt):
    found = hexopt("doctor --device sim --json")
    assert found["ok"]
    assert found["findings"][-1] == {"subject": "a kernel on sim", "found": "gives the right result", "cure": None}


@pytest.mark.parametrize(
    ("wheels", "cuda", "prescribed"),
    [
        (HEALTHY | {"onnxruntime_extensions": "1"}, (13, 0), {}),
        (HEALTHY, (14, 0), {}),
        (
            HEALTHY | {"onnxruntime_gpu": "1.30.0"},
            (13, 0),
            {"ONNX Runtime": "pip uninstall --yes onnxruntime onnxruntime-gpu && pip install 'hexopt[ort-gpu]'"},
        ),
        (
            HEALTHY | {"cupy-cuda12x": "14.2.0"},
            (13, 0),
            {"CuPy": "pip uninstall --yes cupy-cuda12x cupy-cuda13x && pip install 'hexopt[cuda]'"},
        ),
        (HEALTHY, (12, 4), {"NVRTC": "pip uninstall --yes cupy-cuda13x && pip install 'hexopt[cuda12]'"}),
        ({"onnxruntime": "1.30.0"}, (12, 4), {"CuPy": "pip install 'hexopt[cuda12]'"}),
    ],
)
def test_each_problem_has_its_command(cures, wheels, cuda, prescribed):
    assert cures(wheels, cuda) == prescribed


def test_an_old_runtime(cures, monkeypatch):
    monkeypatch.setattr("onnxruntime.__version__", "1.20.1")
    assert cures(HEALTHY, (13, 0))["ONNX Runtime"].endswith("pip install 'hexopt[ort]'")


def test_a_missing_driver_is_status_1(cures, hexopt):
    assert list(cures(HEALTHY, None)) == ["driver"]
    printed = hexopt("doctor --device cuda", status=1)
    assert "FAIL  libcuda.so.1 is not there" in printed
    assert "HEXOPT_DEVICE=sim" in printed
