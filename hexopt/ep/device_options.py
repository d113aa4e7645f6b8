"""The provider options that say where a session's work goes. Those that the CUDA provider has too keep its names."""

from collections.abc import Mapping

from hexopt.base.errors import UsageError
from hexopt.ep.device import Device, default_kind, open_device

NAMES = ("device", "device_id", "user_compute_stream")

# CuPy and PyTorch call CUDA's default stream 0, which to the bridge means none. This is its other name.
LEGACY_STREAM = 1


def device_of(options: Mapping[str, str], ordinal: int) -> Device:
    """The ordinal is that of the device which ONNX Runtime has chosen, and whose memory it will hand over."""
    if "device_id" in options and _number(options, "device_id") != ordinal:
        raise UsageError(
            f"the option 'device_id' is {options['device_id']}, but ONNX Runtime chose device {ordinal}. Leave it out, "
            "and give SessionOptions.add_provider_for_devices the one of onnxruntime.get_ep_devices() that you want"
        )
    return open_device(options.get("device", default_kind()), ordinal)


def users_stream(options: Mapping[str, str]) -> int | None:
    return _number(options, "user_compute_stream") or LEGACY_STREAM if "user_compute_stream" in options else None


def _number(options: Mapping[str, str], name: str) -> int:
    try:
        number = int(options[name], 0)
    except ValueError:
        number = -1
    if not 0 <= number < 2**64:
        raise UsageError(f"the option {name!r} is {options[name]!r}, but it takes a whole number")
    return number
