"""Weights on a device. Partitions, branches and sessions that have the same one share its memory."""

import weakref

import numpy as np
import onnx_ir as ir

from hexopt.ep import bridge
from hexopt.ep.device import Device, DeviceBuffer
from hexopt.expr.scalar import NIBBLES

_SMALLEST_SHARED = 1 << 16  # bytes
_SAMPLES = 251  # a prime, so that they do not all fall on the same byte of an element
_CHUNK = 1 << 24

# Hashing every weight would slow each session's start. A sample finds the one candidate, which is then read back.
_uploaded: weakref.WeakValueDictionary[tuple[Device, int, bytes], DeviceBuffer] = weakref.WeakValueDictionary()


def weight_on(device: Device, tensor: ir.TensorProtocol) -> DeviceBuffer:
    data = _bytes_of(tensor)
    if len(data) < _SMALLEST_SHARED:
        return device.upload(data)
    key = device, len(data), data[np.arange(_SAMPLES) * len(data) // _SAMPLES].tobytes()
    buffer = _uploaded.get(key)
    if buffer is None or not _holds(device, buffer.address, data):
        buffer = _uploaded[key] = device.upload(data)
    return buffer


def _bytes_of(tensor: ir.TensorProtocol) -> np.ndarray:
    if tensor.dtype in NIBBLES:  # NumPy gives each a byte
        return np.frombuffer(tensor.tobytes(), np.uint8)
    return np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8)


def _holds(device: Device, address: int, data: np.ndarray) -> bool:
    for start in range(0, len(data), _CHUNK):
        found = np.empty_like(wanted := data[start : start + _CHUNK])
        bridge.checked(bridge.library().hexopt_download(device.handle, found.ctypes.data, address + start, len(found)))
        if not np.array_equal(found, wanted):
            return False
    return True
