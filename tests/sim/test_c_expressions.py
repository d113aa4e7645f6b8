"""Whatever instructions NVRTC picks for ordinary C on each element type, the results are NumPy's."""

import ml_dtypes
import numpy as np
import pytest

from tests.sim.instructions import combinations, edge_integers

pytestmark = pytest.mark.device

INTEGERS = {
    "signed char": np.int8,
    "unsigned char": np.uint8,
    "short": np.int16,
    "unsigned short": np.uint16,
    "int": np.int32,
    "unsigned": np.uint32,
    "long long": np.int64,
    "unsigned long long": np.uint64,
}
FLOATS = {"__half": np.float16, "__nv_bfloat16": ml_dtypes.bfloat16, "float": np.float32, "double": np.float64}
TYPES = {"bool": np.bool_, **INTEGERS, **FLOATS}


def quotient(a, b):
    return (a - np.fmod(a, b)) // b


def rotated(a, b):
    unsigned = a.view(f"u{a.itemsize}")
    return unsigned << 3 | unsigned >> (8 * a.itemsize - 3)


# U is T without its sign, in which overflow is defined.
EXPRESSIONS = {
    "U(a) + U(b)": np.add,
    "U(a) - 1u * U(b) * U(b)": lambda a, b: a - b * b,
    "a / 7": lambda a, b: quotient(a, 7),
    "a % 10": lambda a, b: np.fmod(a, 10),
    "a / 16": lambda a, b: quotient(a, 16),
    "a / ((b & 63) + 1)": lambda a, b: quotient(a, (b & 63) + 1),
    "a % ((b & 63) + 1)": lambda a, b: np.fmod(a, (b & 63) + 1),
    "a >> (b & 7)": lambda a, b: a >> (b & 7),
    "U(a) << (b & 7)": lambda a, b: a << (b & 7),
    "U(a) << 3 | U(a) >> (8 * sizeof(T) - 3)": rotated,
    "(a >> 2) & 15": lambda a, b: (a >> 2) & 15,
    "(a & ~b) ^ (b | 5)": lambda a, b: (a & ~b) ^ (b | 5),
    "a < b ? a : b": np.minimum,
    "a < 0 ? -U(a) : U(a)": lambda a, b: np.abs(a),
    "(a > b) - (a < b)": lambda a, b: (a > b).astype(int) - (a < b),
    "(a != 0) != (b > 3 && a != b)": lambda a, b: (a != 0) != ((b > 3) & (a != b)),
}


@pytest.mark.parametrize("name", INTEGERS)
def test_integer_expressions(gpu, name):
    a, b = combinations(*[edge_integers(np.dtype(INTEGERS[name]))] * 2)
    y = gpu.empty((len(EXPRESSIONS), a.size), a.dtype)
    body = "".join(f"y[{row} * blockDim.x + t] = {expression};" for row, expression in enumerate(EXPRESSIONS))
    gpu.run(
        "const T* as, const T* bs, T* y",
        f"const T a = as[t], b = bs[t]; {body}",
        *(gpu.upload(a), gpu.upload(b), y),
        preamble=f"using T = {name}; using U = unsigned {name.removeprefix('un').removeprefix('signed')};",
        block=a.size,
    )
    for (expression, reference), actual in zip(EXPRESSIONS.items(), y.get(), strict=True):
        np.testing.assert_array_equal(actual, reference(a, b).astype(a.dtype), err_msg=expression)


@pytest.mark.parametrize("source", TYPES)
def test_casts(gpu, source):
    x = np.array([0, 0.75, 1, 2.5, 99.5, 127]).astype(TYPES[source])
    results = [gpu.empty(x.size, dtype) for dtype in TYPES.values()]
    # The two half formats convert to each other only by way of float.
    value = {name: "float(x[t])" if {name, source} == {"__half", "__nv_bfloat16"} else "x[t]" for name in TYPES}
    gpu.run(
        ", ".join([f"const {source}* x", *(f"{name}* y{index}" for index, name in enumerate(TYPES))]),
        "".join(f"y{index}[t] = static_cast<{name}>({value[name]});" for index, name in enumerate(TYPES)),
        *(gpu.upload(x), *results),
        preamble="#include <cuda_fp16.h>\n#include <cuda_bf16.h>",
        block=x.size,
    )
    for name, result in zip(TYPES, results, strict=True):
        np.testing.assert_array_equal(result.get(), x.astype(np.float64).astype(result.dtype), err_msg=name)
