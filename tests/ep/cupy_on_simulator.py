"""Puts the simulator under an unmodified CuPy. Import this first, in a process of its own.

CuPy's compiled modules reach CUDA through the function tables that two Cython modules export, and read those tables
once, when they are imported. A stand-in libcuda would not do: CuPy's static runtime wants undocumented entry points.
"""

import ctypes
import os
from ctypes import PYFUNCTYPE, byref, c_char_p, c_int, c_ssize_t, c_void_p, py_object
from pathlib import Path

from cupy_backends.cuda.api import driver, runtime

from hexopt import sim

os.environ["CUPY_COMPILE_WITH_PTX"] = "1"  # the simulator takes no cubin

simulator = ctypes.CDLL(sim.library_path())
calls = []  # the names of the replaced functions that CuPy has called
images = []  # the PTX of each module that it has loaded
_kept = []

_capsule_name = PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_new_capsule = PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))


def replaces(module, result, *parameters):
    """Cython passes a flag after a function's own parameters, which a callback is free to ignore."""

    def decorate(function):
        def recorded(*arguments):
            calls.append(function.__name__)
            return function(*arguments)

        signature = _capsule_name(module.__pyx_capi__[function.__name__])
        callback = PYFUNCTYPE(result, *parameters)(recorded)
        module.__pyx_capi__[function.__name__] = _new_capsule(ctypes.cast(callback, c_void_p), signature, None)
        setattr(module, function.__name__, recorded)
        _kept.extend((signature, callback))

    return decorate


def result_of(result_type, name, *arguments):
    result = result_type()
    assert getattr(simulator, name)(byref(result), *arguments) == 0, name
    return result.value


@replaces(runtime, c_int)
def getDevice():
    return 0


@replaces(runtime, c_int)
def getDeviceCount():
    return 1


@replaces(runtime, py_object, c_int)
def setDevice(ordinal):
    assert ordinal == 0


@replaces(runtime, py_object)
def _ensure_context():
    assert result_of(c_void_p, "cuCtxGetCurrent"), "CuPy was called with no current context"


@replaces(runtime, c_int, c_int, c_int)
def deviceGetAttribute(attribute, ordinal):
    return result_of(c_int, "cuDeviceGetAttribute", attribute, ordinal)


@replaces(runtime, c_int, c_ssize_t)
def pointerGetMemoryType(pointer):
    return runtime.memoryTypeDevice


@replaces(driver, c_ssize_t, py_object)
def moduleLoad(path):
    image = Path(path).read_bytes()
    images.append(image.decode())
    return result_of(c_void_p, "cuModuleLoadData", image)


@replaces(driver, c_ssize_t, c_ssize_t, py_object)
def moduleGetFunction(module, name):
    return result_of(c_void_p, "cuModuleGetFunction", c_void_p(module), name.encode())


@replaces(driver, py_object, c_ssize_t)
def moduleUnload(module):
    simulator.cuModuleUnload(c_void_p(module))
