"""Sessions as an application would make them: with ONNX Runtime's own optimizations, and no fallback."""

from collections.abc import Callable, Mapping
from typing import Any

from hexopt.ep.bridge import PROVIDER_NAME
from hexopt.provider import import_onnxruntime, register
from hexopt.verifier.runner import FATAL_ONLY, RunError, raising_run_errors

CPU = "CPUExecutionProvider"
_CUDA, _TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"
ON_THE_GPU = (PROVIDER_NAME, _CUDA, _TENSORRT, "NvTensorRTRTXExecutionProvider")
_REMOTE = "AzureExecutionProvider"  # it runs no standard operator

Providers = list[tuple[str, dict[str, str]]]


def other_providers() -> list[str]:
    """Those that are installed, with the CPU provider first."""
    available = import_onnxruntime().get_available_providers()
    return [CPU, *(name for name in available if name not in (CPU, _REMOTE, PROVIDER_NAME))]


def hexopt_on(device: str, **options: str) -> Providers:
    register()
    return [(PROVIDER_NAME, {"device": device, **options})]


def peer(name: str, precision: str) -> Providers:
    """It is allowed the arithmetic that hexopt uses. What TensorRT declines goes to the CUDA provider."""
    cuda = _CUDA, {"use_tf32": str(int(precision != "fp32"))}
    if name == _TENSORRT:
        return [(name, {f"trt_{precision}_enable": "True"} if precision in ("fp16", "bf16") else {}), cuda]
    return [cuda if name == _CUDA else (name, {})]


class Session:
    """Every failure is a `RunError`."""

    def __init__(self, path: str, providers: Providers, arrays: Mapping[str, Any]) -> None:
        self._ort, self._arrays = import_onnxruntime(), arrays
        options = self._ort.SessionOptions()
        options.log_severity_level = FATAL_ONLY
        with raising_run_errors():
            self._session = self._ort.InferenceSession(path, options, providers, enable_fallback=False)
        if providers[0][0] not in self._session.get_providers():
            raise RunError("ONNX Runtime could not start this provider")
        self._names = [output.name for output in self._session.get_outputs()]

    def run(self) -> dict[str, Any]:
        with raising_run_errors():
            return dict(zip(self._names, self._session.run(self._names, self._arrays), strict=True))

    def resident(self) -> Callable[[], None]:
        """A run whose inputs are on the GPU already, and whose outputs stay there."""
        with raising_run_errors():
            binding = self._session.io_binding()
            for name, array in self._arrays.items():
                binding.bind_ortvalue_input(name, self._ort.OrtValue.ortvalue_from_numpy(array, "cuda"))
            for name in self._names:
                binding.bind_output(name, "cuda")

        def run() -> None:
            with raising_run_errors():
                self._session.run_with_iobinding(binding)

        return run
