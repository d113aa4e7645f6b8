"""Floating-point instructions against exact rational arithmetic and the special cases that the PTX ISA lists."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.sim.instructions import combinations, execute, integer_type

pytestmark = pytest.mark.device

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
TO_INTEGER = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}
NAN, INF, SUBNORMAL = math.nan, math.inf, 1e-40


def rounded(exact, name, mode):
    """A rational number in a floating-point type."""
    limits = ml_dtypes.finfo(TYPES[name])
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    value = TO_INTEGER[mode](exact / step) * step
    if abs(value) <= float(limits.max):
        return float(value)
    return (INF if mode in ("rn", "rp" if value > 0 else "rm") else float(limits.max)) * (1 if value > 0 else -1)


def samples(name, count, seed=0, decades=3):
    rng = np.random.default_rng(seed)
    return (rng.choice([-1, 1], count) * 10 ** rng.uniform(-decades, decades, count)).astype(TYPES[name])


def check_rounding(gpu, code, function, name, mode, *operands):
    exact = map(function, *([Fraction(x) for x in operand.tolist()] for operand in operands))
    actual = execute(gpu, code, TYPES[name], *operands).astype(np.float64)
    np.testing.assert_array_equal(actual, [rounded(value, name, mode) for value in exact], err_msg=code)


def fused(a, b, c):
    return a * b + c


@pytest.mark.parametrize("mode", TO_INTEGER)
@pytest.mark.parametrize("name", ["f32", "f64"])
def test_arithmetic_rounds_as_told(gpu, name, mode):
    a, b, c = (samples(name, 100, seed) for seed in range(3))
    binary = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
    for opcode, function in binary.items():
        check_rounding(gpu, f"{opcode}.{mode}.{name} d, a, b", function, name, mode, a, b)
    check_rounding(gpu, f"fma.{mode}.{name} d, a, b, c", fused, name, mode, a, b, c)
    check_rounding(gpu, f"rcp.{mode}.{name} d, a", lambda a: 1 / a, name, mode, a)
    check_rounding(gpu, f"add.{mode}.{name} d, a, a; mul.rn.{name} d, a, b", operator.mul, name, "rn", a, b)


@pytest.mark.parametrize(("name", "tiny"), [("f16", 2**-24), ("bf16", 2**-100)])
def test_half_precision_fma_rounds_once(gpu, name, tiny):
    a, b = samples(name, 1000, decades=1), np.full(1000, 2.5, TYPES[name])
    for c in (samples(name, 1000, seed=1), np.resize([tiny, -tiny], 1000).astype(TYPES[name])):
        check_rounding(gpu, f"fma.rn.{name} d, a, b, c", fused, name, "rn", a, b, c)


@pytest.mark.parametrize(
    ("target", "source", "modes"),
    [
        ("f16", "f32", TO_INTEGER),
        ("f16", "f64", TO_INTEGER),
        ("bf16", "f32", ["rn", "rz"]),
        ("f32", "f64", TO_INTEGER),
    ],
)
def test_narrowing(gpu, target, source, modes):
    limits = ml_dtypes.finfo(TYPES[target])
    step, smallest = float(limits.eps), float(limits.smallest_subnormal)
    ties = [1 + step / 2, 1 + 3 * step / 2, smallest / 2, 3 * smallest / 2, float(limits.max) * (1 + step / 4)]
    near = np.array(ties, TYPES[source])
    near = np.concatenate([near, np.nextafter(near, 0), np.nextafter(near, 1.001 * near)])
    values = np.concatenate([near, -near, samples(source, 300, decades=9), samples(source, 100, decades=38)])
    for mode in modes:
        check_rounding(gpu, f"cvt.{mode}.{target}.{source} d, a", operator.pos, target, mode, values)


def test_every_half_widens_exactly(gpu):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(execute(gpu, "cvt.f32.f16 d, a", np.float32, halves), halves.astype(np.float32))


@pytest.mark.parametrize("source", ["s16", "s32", "u32", "s64", "u64"])
@pytest.mark.parametrize("target", ["f16", "f32", "f64"])
def test_integer_to_float(gpu, target, source):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 2**64, 50, np.uint64).astype(integer_type(source))
    values >>= rng.integers(0, int(source[1:]), 50).astype(values.dtype)
    for mode in TO_INTEGER:
        check_rounding(gpu, f"cvt.{mode}.{target}.{source} d, a", operator.pos, target, mode, values)


@pytest.mark.parametrize("source", ["f16", "f32", "f64"])
@pytest.mark.parametrize("target", ["s8", "u8", "s16", "u16", "s32", "u32", "s64", "u64"])
def test_float_to_integer_saturates(gpu, target, source):
    magnitudes = np.array([0, 0.5, 1.5, 2.5, 127.5, 255.5, 4e4, 2**31 - 0.5, 2**32, 2**63, 2**64, INF])
    with np.errstate(over="ignore"):
        values = np.concatenate([magnitudes, -magnitudes]).astype(TYPES[source])
    limits = np.iinfo(integer_type(target))
    for mode, to_integer in TO_INTEGER.items():
        actual = execute(gpu, f"cvt.{mode}i.{target}.{source} d, a", integer_type(f"{target[0]}64"), values)
        assert actual.tolist() == [to_integer(min(max(x, limits.min), limits.max)) for x in values.tolist()]


@pytest.mark.parametrize(
    ("code", "operands", "expected"),
    [
        ("add.f32 d, a, b", (SUBNORMAL, 0), SUBNORMAL),
        ("add.ftz.f32 d, a, b", (SUBNORMAL, 0), 0),
        ("mul.ftz.f32 d, a, b", (-1e-20, 1e-20), -0.0),
        ("mul.ftz.f32 d, a, b", (SUBNORMAL, 1e30), 0),
        ("add.sat.f32 d, a, b", (1, 1), 1),
        ("add.sat.f32 d, a, b", (NAN, 1), 0),
        ("fma.rn.sat.f32 d, a, a, b", (1, -3), 0),
        ("min.f32 d, a, b", (NAN, 1), 1),
        ("max.f32 d, a, b", (1, NAN), 1),
        ("max.NaN.f32 d, a, b", (1, NAN), NAN),
        ("min.f32 d, a, b", (0.0, -0.0), -0.0),
        ("max.f32 d, a, b", (-0.0, 0.0), 0.0),
        ("sub.f32 d, a, a", (INF,), NAN),
        ("copysign.f32 d, a, b", (-1, 3), -3),
        ("div.approx.f32 d, a, b", (1e38, 1e38), 0),
        ("ex2.approx.ftz.f32 d, a", (-130,), 0),
        ("lg2.approx.ftz.f32 d, a", (SUBNORMAL,), -INF),
        ("rsqrt.approx.f32 d, a", (-0.0,), -INF),
        ("tanh.approx.f32 d, a", (-INF,), -1),
        ("cvt.sat.f32.f32 d, a", (-2,), 0),
        ("cvt.rni.f32.f32 d, a", (-0.5,), -0.0),
        ("cvt.rpi.ftz.f32.f32 d, a", (SUBNORMAL,), 0),
        ("cvt.rzi.s32.f32 d, a", (NAN,), 0),
        ("cvt.rna.tf32.f32 d, a", (1 + 2**-11,), 1 + 2**-10),
        ("cvt.rna.tf32.f32 d, a", (-1 - 2**-11 + 2**-23,), -1),
        ("set.gt.f32.f32 d, a, b", (SUBNORMAL, 0), 1),
        ("set.gt.ftz.f32.f32 d, a, b", (SUBNORMAL, 0), 0),
        ("slct.f32.f32 d, a, b, c", (1, 2, NAN), 2),
        ("slct.f32.f32 d, a, b, c", (1, 2, -0.0), 1),
        ("add.f32 d, a, -1.5e+1", (1,), -14),
    ],
)
def test_special_cases_bit_for_bit(gpu, code, operands, expected):
    bits = 0x7FFFFFFF if math.isnan(expected) else np.float32(expected).view(np.uint32)
    assert execute(gpu, code, np.uint32, *np.float32(operands)[:, None]) == bits


@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_a_pair_takes_its_upper_half_from_the_first_operand(gpu, name):
    a, b = np.float32([1, -3]), np.float32([2, 4])
    pairs = execute(gpu, f"cvt.rn.relu.{name}x2.f32 d, a, b", np.uint32, a, b)
    assert pairs.view(TYPES[name]).tolist() == [2, 1, 4, 0]


@pytest.mark.parametrize("name", ["f16", "f32", "f64"])
def test_comparisons_with_nan(gpu, name):
    a, b = combinations(*[np.array([-INF, -1, -0.0, 0, 1, NAN], TYPES[name])] * 2)
    unordered = np.isnan(a) | np.isnan(b)
    expected = {"num": ~unordered, "nan": unordered}
    for relation in ("eq", "ne", "lt", "le", "gt", "ge"):
        holds = getattr(operator, relation)(a, b)
        expected |= {relation: holds & ~unordered, f"{relation}u": holds | unordered}
    for relation, truth in expected.items():
        actual = execute(gpu, f"setp.{relation}.{name} p, a, b; selp.u32 d, 1, 0, p", np.uint32, a, b)
        np.testing.assert_array_equal(actual, truth, err_msg=relation)


def test_testp(gpu):
    values = np.float32([0, SUBNORMAL, 1, -INF, NAN])
    classes = {"finite": "11100", "infinite": "00010", "number": "11110", "notanumber": "00001"}
    for name, expected in (classes | {"normal": "10100", "subnormal": "01000"}).items():
        actual = execute(gpu, f"testp.{name}.f32 p, a; selp.u32 d, 1, 0, p", np.uint32, values)
        assert "".join(map(str, actual)) == expected
