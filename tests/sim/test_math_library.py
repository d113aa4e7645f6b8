"""CUDA's math library, which is PTX like any other, against the host's. It leans on most of the instruction set."""

import math
import re

import ml_dtypes
import numpy as np
import pytest

pytestmark = pytest.mark.device

SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 2, 100, -100, 1e6, 3e9, -1e22, 1e30, np.inf, -np.inf, np.nan]


def scalar(function):
    def or_nan(*arguments):
        try:
            return function(*arguments)
        except (ValueError, OverflowError):
            return math.nan

    return np.vectorize(or_nan, otypes=[np.float64])


def round_half_away(x):
    return np.trunc(x) + np.copysign(np.abs(x - np.trunc(x)) >= 0.5, x)


def sinpi(x):
    nearest = np.rint(x)
    return np.sin(np.pi * (x - nearest)) * (1 - 2 * np.abs(np.fmod(nearest, 2)))


EXACT = {
    "sqrt(a)": np.sqrt,
    "floor(a)": np.floor,
    "ceil(a)": np.ceil,
    "trunc(a)": np.trunc,
    "rint(a)": np.rint,
    "nearbyint(a)": np.rint,
    "round(a)": round_half_away,
    "fabs(a)": np.abs,
    "logb(a)": lambda a: np.where(np.isfinite(a) & (a != 0), np.frexp(a)[1] - 1, np.log2(np.abs(a))),
    "ldexp(a, 3)": lambda a: a * 8,
    "isnan(a)": np.isnan,
    "isinf(a)": np.isinf,
    "isfinite(a)": np.isfinite,
    "signbit(a) != 0": np.signbit,
    "[&] { int e; return frexp(a, &e); }()": lambda a: np.frexp(a)[0],
    "[&] { T whole; return modf(a, &whole); }()": lambda a: np.modf(a)[0],
    "a / b": np.divide,
    "fmod(a, b)": np.fmod,
    "remainder(a, b)": scalar(math.remainder),
    "fmin(a, b)": np.fmin,
    "fmax(a, b)": np.fmax,
    "copysign(a, b)": np.copysign,
    "fdim(a, b)": lambda a, b: np.where(a <= b, 0, a - b),
}
TRIGONOMETRIC = ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh")
EXPONENTIAL = ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt")
APPROXIMATE = {
    **{f"{name}(a)": getattr(np, name) for name in TRIGONOMETRIC + EXPONENTIAL},
    "exp10(a)": lambda a: 10**a,
    "rsqrt(a)": lambda a: 1 / np.sqrt(a),
    "rcbrt(a)": lambda a: 1 / np.cbrt(a),
    "sinpi(a)": sinpi,
    "erf(a)": scalar(math.erf),
    "erfc(a)": scalar(math.erfc),
    "[&] { T s, c; sincos(a, &s, &c); return s * c; }()": lambda a: np.sin(a) * np.cos(a),
    "pow(a, b)": np.power,
    "atan2(a, b)": np.atan2,
    "hypot(a, b)": np.hypot,
    "norm3d(a, b, b)": lambda a, b: np.hypot(a, np.hypot(b, b)),
}


def bessel(order):
    angles = np.linspace(0, 2 * np.pi, 256, endpoint=False)
    return lambda a: np.cos(order * angles - a[:, None] * np.sin(angles)).mean(axis=1)


# For 0 < a < 1. Where NumPy has no such function, an identity stands in.
ON_UNIT_INTERVAL = {
    "erf(erfinv(a))": lambda a: a,
    "erfc(erfcinv(a))": lambda a: a,
    "normcdf(normcdfinv(a))": lambda a: a,
    "erfcx(a)": lambda a: np.exp(a * a) * scalar(math.erfc)(a),
    "cospi(a)": lambda a: np.cos(np.pi * a),
    "tgamma(8 * a)": lambda a: scalar(math.gamma)(8 * a),
    "lgamma(8 * a)": lambda a: scalar(math.lgamma)(8 * a),
    "cyl_bessel_i0(a)": np.i0,
    "j0(16 * a)": lambda a: bessel(0)(16 * a),
    "j1(16 * a)": lambda a: bessel(1)(16 * a),
    "(j1(a) * y0(a) - j0(a) * y1(a)) * a": lambda a: np.full_like(a, 2 / np.pi),
}
C_TYPES = {np.float32: "float", np.float64: "double", np.float16: "__half", ml_dtypes.bfloat16: "__nv_bfloat16"}


def evaluate(gpu, expressions, a, b, headers=""):
    """Each expression, as the kernel computes it and as its reference does in float64."""
    body = "".join(f"y[{row} * n + i] = T({expression});\n" for row, expression in enumerate(expressions))
    y = gpu.empty((len(expressions), a.size), a.dtype)
    gpu.run(
        "const T* as, const T* bs, T* y, int n",
        f"if (i >= n) return; const T a = as[i], b = bs[i]; {body}",
        *(gpu.upload(a), gpu.upload(b), y, a.size),
        preamble=f"{headers}\nusing T = {C_TYPES[a.dtype.type]};",
        grid=-(-a.size // 128),
        block=128,
    )
    for (expression, reference), actual in zip(expressions.items(), y.get(), strict=True):
        binary = re.search(r"\bb\b", expression)
        with np.errstate(all="ignore"):
            expected = reference(*(x.astype(np.float64) for x in ((a, b) if binary else (a,)))).astype(a.dtype)
        yield expression, actual.astype(np.float64), expected.astype(np.float64)


def wide_ranging(dtype):
    rng = np.random.default_rng(0)
    random = rng.standard_normal((2, 1000)) * 10 ** rng.uniform(-3, 3, (2, 1000))
    with np.errstate(over="ignore"):
        return np.concatenate([np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1)), random], axis=1).astype(dtype)


def assert_close(results, dtype, ulps, absolute=0):
    limits = ml_dtypes.finfo(dtype)
    for expression, actual, expected in results:
        tolerance = {"rtol": ulps * float(limits.eps), "atol": absolute + (ulps > 0) * float(limits.tiny)}
        np.testing.assert_allclose(actual, expected, **tolerance, err_msg=expression)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exact_functions(gpu, dtype):
    assert_close(evaluate(gpu, EXACT, *wide_ranging(dtype)), dtype, ulps=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transcendental_functions(gpu, dtype):
    assert_close(evaluate(gpu, APPROXIMATE, *wide_ranging(dtype)), dtype, ulps=5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_functions(gpu, dtype):
    a = np.linspace(0.01, 0.99, 200).astype(dtype)
    assert_close(evaluate(gpu, ON_UNIT_INTERVAL, a, a), dtype, ulps=16, absolute=32 * np.finfo(dtype).eps)


def test_bessel_recurrence_keeps_its_documented_bound(gpu):
    a = np.linspace(0.1, 36, 200)
    assert_close(evaluate(gpu, {"jn(3, a)": bessel(3)}, a, a), np.float64, ulps=0, absolute=5e-12)


def test_fast_intrinsics(gpu):
    functions = {f"__{name}f(a)": getattr(np, name) for name in ("sin", "cos", "tan", "exp", "log", "log2")}
    functions |= {"__powf(a, b)": np.power, "__fdividef(a, b)": np.divide, "__saturatef(a)": lambda a: a.clip(0, 1)}
    a = np.linspace(0.1, 1.4, 100, dtype=np.float32)
    assert_close(evaluate(gpu, functions, a, a[::-1]), np.float32, ulps=32, absolute=1e-6)


@pytest.mark.parametrize(("dtype", "header"), [(np.float16, "cuda_fp16.h"), (ml_dtypes.bfloat16, "cuda_bf16.h")])
def test_half_precision_functions(gpu, dtype, header):
    exact = {
        "a + b": np.add,
        "a - b": np.subtract,
        "a * b": np.multiply,
        "-a": np.negative,
        "__habs(a)": np.abs,
        "__hmax(a, b)": np.fmax,
        "__hmin_nan(a, b)": np.minimum,
        "__hfma(a, b, T(0.0f))": np.multiply,
        "__hfma_relu(a, T(1.0f), b)": lambda a, b: np.maximum(a + b, 0),
        "__hadd_sat(a, b)": lambda a, b: np.nan_to_num(a + b).clip(0, 1),
        "float(a < b)": np.less,
        "float(a != b)": np.not_equal,
        "hfloor(a)": np.floor,
        "hrint(a)": np.rint,
        "__hmul2({a, b}, {b, b}).x": np.multiply,
        "__hsub2({b, a}, {a, b}).y": np.subtract,
        "__hge2({b, a}, {a, b}).y": np.greater_equal,
    }
    names = ("exp", "exp2", "log", "log2", "sqrt", "tanh")
    approximate = {"a / b": np.divide} | {f"h{name}(a)": getattr(np, name) for name in names}
    inputs, include = wide_ranging(dtype), f"#include <{header}>"
    assert_close(evaluate(gpu, exact, *inputs, include), dtype, ulps=0)
    assert_close(evaluate(gpu, approximate, *inputs, include), dtype, ulps=1)
