"""Integer instructions against Python's unbounded integers, on the values at which hosts and GPUs disagree."""

import operator

import numpy as np
import pytest

from tests.sim.instructions import combinations, edge_integers, execute, integer_type, wrapped

pytestmark = pytest.mark.device

INTEGERS = ["s16", "u16", "s32", "u32", "s64", "u64"]
WORDS = INTEGERS[2:]
BITS = ["b16", "b32", "b64"]
COUNTS = np.array([0, 1, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255], np.uint32)
U32 = np.dtype(np.uint32)


def check(gpu, code, reference, result_type, *operands):
    operands = combinations(*(edge_integers(x) if isinstance(x, np.dtype) else x for x in operands))
    expected = wrapped(map(reference, *(operand.tolist() for operand in operands)), result_type)
    np.testing.assert_array_equal(execute(gpu, code, result_type, *operands), expected, err_msg=code)


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def signed(value, bits):
    return value - (value >> (bits - 1) << bits) if bits else 0


@pytest.mark.parametrize("name", INTEGERS)
def test_arithmetic(gpu, name):
    t, bits = integer_type(name), int(name[1:])
    binary = {"add": operator.add, "sub": operator.sub, "mul.lo": operator.mul, "min": min, "max": max}
    for opcode, reference in (binary | {"mul.hi": lambda a, b: a * b >> bits}).items():
        check(gpu, f"{opcode}.{name} d, a, b", reference, t, t, t)
    check(gpu, f"mad.lo.{name} d, a, b, c", lambda a, b, c: a * b + c, t, t, t, t)
    check(gpu, f"mad.hi.{name} d, a, b, c", lambda a, b, c: (a * b >> bits) + c, t, t, t, t)
    divisors = edge_integers(t)[edge_integers(t) != 0]
    check(gpu, f"div.{name} d, a, b", quotient, t, t, divisors)
    check(gpu, f"rem.{name} d, a, b", lambda a, b: a - b * quotient(a, b), t, t, divisors)
    check(gpu, f"shr.{name} d, a, b", operator.rshift, t, t, COUNTS)
    if bits < 64:
        wide = integer_type(f"{name[0]}{2 * bits}")
        check(gpu, f"mul.wide.{name} d, a, b", operator.mul, wide, t, t)
        check(gpu, f"mad.wide.{name} d, a, b, c", lambda a, b, c: a * b + c, wide, t, t, wide)
    if name[0] == "s":
        check(gpu, f"neg.{name} d, a", operator.neg, t, t)
        check(gpu, f"abs.{name} d, a", abs, t, t)


def test_division_by_zero_does_not_trap(gpu):
    execute(gpu, "div.s32 x, a, b; rem.s32 d, x, b", np.int32, np.int32([1]), np.int32([0]))


def test_saturating_and_packed_arithmetic(gpu):
    t = integer_type("s32")
    check(gpu, "add.sat.s32 d, a, b", lambda a, b: min(max(a + b, -(2**31)), 2**31 - 1), t, t, t)
    check(gpu, "sad.s32 d, a, b, c", lambda a, b, c: abs(a - b) + c, t, t, t, t)
    check(gpu, "mul24.lo.s32 d, a, b", lambda a, b: signed(a % 2**24, 24) * signed(b % 2**24, 24), t, t, t)

    def dot(a, b, c):
        return c + sum(signed(a >> shift & 255, 8) * (b >> shift & 255) for shift in range(0, 32, 8))

    check(gpu, "dp4a.s32.u32 d, a, b, c", dot, t, t, t, t)

    def dot_of_halves(a, b, c):
        return c + signed(a & 0xFFFF, 16) * (b >> 16 & 255) + signed(a >> 16 & 0xFFFF, 16) * (b >> 24 & 255)

    check(gpu, "dp2a.hi.s32.u32 d, a, b, c", dot_of_halves, t, t, t, t)


@pytest.mark.parametrize(
    ("chain", "reference"),
    [
        ("add.cc.u32 x, a0, b0; addc.u32 y, a1, b1", operator.add),
        ("sub.cc.u32 x, a0, b0; subc.u32 y, a1, b1", operator.sub),
        ("mad.lo.cc.u32 x, a0, b0, a0; madc.hi.u32 y, a0, b0, a1", lambda a, b: (a % 2**32) * (b % 2**32) + a),
        ("add.cc.u32 x, a0, b0; addc.cc.u32 x, a1, b1; addc.u32 x, 0, 0; mov.b32 y, 0", lambda a, b: a + b >> 64),
        ("sub.cc.u32 x, a0, b0; subc.cc.u32 x, a1, b1; subc.u32 x, 0, 0; mov.b32 y, x", lambda a, b: a - b >> 64),
    ],
)
def test_carry_chains(gpu, chain, reference):
    t = integer_type("u64")
    code = f".reg .b32 a0, a1, b0, b1; mov.b64 {{a0, a1}}, a; mov.b64 {{b0, b1}}, b; {chain}; mov.b64 d, {{x, y}}"
    check(gpu, code, reference, t, t, t)


@pytest.mark.parametrize("name", BITS)
def test_logic(gpu, name):
    t = integer_type(name)
    for opcode, reference in {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.items():
        check(gpu, f"{opcode}.{name} d, a, b", reference, t, t, t)
    check(gpu, f"not.{name} d, a", operator.invert, t, t)
    check(gpu, f"cnot.{name} d, a", operator.not_, t, t)
    check(gpu, f"shl.{name} d, a, b", operator.lshift, t, t, COUNTS)
    check(gpu, f"slct.{name}.s32 d, a, b, c", lambda a, b, c: a if c >= 0 else b, t, t, t, np.int32([-1, 0, 1]))


@pytest.mark.parametrize("name", WORDS)
def test_bit_fields(gpu, name):
    t, bits = integer_type(name), int(name[1:])

    def extract(a, position, length):
        field = (a >> position) % 2**length
        return signed(field, length) if name[0] == "s" else field

    def find(a):
        return (~a if a < 0 else a).bit_length() - 1

    check(gpu, f"bfe.{name} d, a, b, c", extract, t, t, COUNTS, COUNTS)
    check(gpu, f"bfind.{name} d, a", find, U32, t)
    check(gpu, f"bfind.shiftamt.{name} d, a", lambda a: -1 if find(a) < 0 else bits - 1 - find(a), U32, t)
    if bits == 32:
        check(gpu, f"szext.clamp.{name} d, a, b", lambda a, b: extract(a, 0, min(b, 32)), t, t, COUNTS)
        check(gpu, f"szext.wrap.{name} d, a, b", lambda a, b: extract(a, 0, b % 32), t, t, COUNTS)


@pytest.mark.parametrize("bits", [32, 64])
def test_bit_counts_and_insertion(gpu, bits):
    t = integer_type(f"b{bits}")

    def insert(a, b, position, length):
        mask = (2**length - 1) << position
        return b & ~mask | a << position & mask

    check(gpu, f"popc.b{bits} d, a", int.bit_count, U32, t)
    check(gpu, f"clz.b{bits} d, a", lambda a: bits - a.bit_length(), U32, t)
    check(gpu, f"brev.b{bits} d, a", lambda a: int(f"{a:0{bits}b}"[::-1], 2), t, t)
    check(gpu, f"bfi.b{bits} d, a, b, c, e", insert, t, edge_integers(t)[-4:], t, COUNTS, COUNTS)


def test_funnel_shifts_and_permutations(gpu):
    for mode, count in {"wrap": lambda n: n % 32, "clamp": lambda n: min(n, 32)}.items():
        operands = U32, U32, U32, COUNTS
        check(gpu, f"shf.l.{mode}.b32 d, a, b, c", lambda a, b, c, n=count: (b << 32 | a) << n(c) >> 32, *operands)
        check(gpu, f"shf.r.{mode}.b32 d, a, b, c", lambda a, b, c, n=count: (b << 32 | a) >> n(c), *operands)
    check(gpu, "lop3.b32 d, a, b, c, 0x6a", lambda a, b, c: a & b ^ c, U32, U32, U32, U32)
    check(gpu, "lop3.b32 d, a, b, c, 0xca", lambda a, b, c: a & b | ~a & c, U32, U32, U32, U32)
    a, b, selectors = np.uint32([0x33228100] * 3), np.uint32([0x77665544] * 3), np.uint32([0x7410, 0x0123, 0xC951])
    assert execute(gpu, "prmt.b32 d, a, b, c", U32, a, b, selectors).tolist() == [0x77448100, 0x812233, 0xFF5581]


def test_packing(gpu):
    u64 = integer_type("u64")
    code = ".reg .b16 h<4>; mov.b64 {h0, h1, h2, h3}, a; mov.b64 d, {h3, h0, h1, h2}"
    check(gpu, code, lambda a: a << 16 | a >> 48, u64, u64)
    code = ".reg .b8 h<4>; mov.b32 {h0, h1, h2, h3}, a; mov.b32 d, {h1, h2, h3, h0}"
    check(gpu, code, lambda a: a >> 8 | a << 24, U32, U32)
    check(gpu, "mov.b64 {_, d}, a", lambda a: a >> 32, U32, u64)


@pytest.mark.parametrize("name", INTEGERS)
def test_comparisons(gpu, name):
    t = integer_type(name)
    for relation in ("eq", "ne", "lt", "le", "gt", "ge"):
        holds = getattr(operator, relation)
        check(gpu, f"setp.{relation}.{name} p, a, b; selp.u32 d, 1, 0, p", holds, U32, t, t)
    check(gpu, f"set.lt.u32.{name} d, a, b", lambda a, b: -(a < b), U32, t, t)


@pytest.mark.parametrize("combiner", ["and", "or", "xor"])
def test_predicate_logic(gpu, combiner):
    combine, truths = getattr(operator, f"__{combiner}__"), np.uint32([0, 1])
    result = "selp.u32 x, 1, 0, p; selp.u32 y, 2, 0, q; or.b32 d, x, y"
    code = f"setp.ne.u32 q, b, 0; setp.ne.{combiner}.u32 p|q, a, 0, !q; {result}"
    check(gpu, code, lambda a, b: combine(a, 1 - b) + 2 * combine(1 - a, 1 - b), U32, truths, truths)
    code = f"setp.ne.u32 p, a, 0; setp.ne.u32 q, b, 0; {combiner}.pred p, p, q; not.pred q, p; {result}"
    check(gpu, code, lambda a, b: 2 - combine(a, b), U32, truths, truths)


@pytest.mark.parametrize("source", ["s8", "u8", *INTEGERS])
@pytest.mark.parametrize("target", ["s8", "u8", *INTEGERS])
def test_conversions(gpu, source, target):
    """In 64-bit registers, so that the source is cut to its type and the result extended from its own."""
    s64, limits = integer_type("s64"), np.iinfo(integer_type(target))

    def as_type(value, name):
        return int(wrapped([value], integer_type(name))[0])

    check(gpu, f"cvt.{target}.{source} d, a", lambda a: as_type(as_type(a, source), target), s64, s64)
    if not np.can_cast(integer_type(source), integer_type(target)):
        code = f"cvt.sat.{target}.{source} d, a"
        check(gpu, code, lambda a: min(max(as_type(a, source), limits.min), limits.max), s64, s64)
