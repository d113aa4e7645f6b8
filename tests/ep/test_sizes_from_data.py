"""The ways in which exported models compute sizes from data. Each runs wholly on the device, and as `plan` says."""

import numpy as np
import pytest

import hexopt
from hexopt import sim
from tests.harness import assert_close, cpu_session, optimized, parse, random, run_on_device

pytestmark = pytest.mark.device

CONSTANTS = """<float zero = {0}, float half = {0.5}, int64 i0 = {0}, int64 i1 = {1}, int64[1] v0 = {0},
    int64[1] v1 = {1}, int64[1] v3 = {3}, int64[1] v6 = {6}, int64[1] last = {-1}>"""
# `n` is the number of rows of `x` that start with a positive number.
PROLOGUE = "column = Gather<axis=1>(x, i0)  mask = Greater(column, zero)  m = Cast<to=7>(mask)  n = ReduceSum(m)"

IDIOMS = {
    "rows under a mask": """(float[?,6] y) {
        i = NonZero(mask)  t = Transpose(i)  rows = GatherND(x, t)  h = MatMul(rows, w)  y = Softmax(h) }""",
    "assignment under a mask": """(float[N,6] y) {
        i = NonZero(mask)  t = Transpose(i)  rows = GatherND(x, t)  e = Exp(rows)  y = ScatterND(x, t, e) }""",
    "a prefix": "(float[?,6] y, float[1,6] s) { y = Slice(x, v0, n, v0)  s = ReduceSum(y, v0) }",
    "a split": """(float[?,6] a, float[?,6] b) {
        rows = Shape<end=1>(x)  rest = Sub(rows, n)  parts = Concat<axis=0>(n, rest)  a, b = Split(x, parts) }""",
    "a mask of the longest length": """(bool[N,?] y) {
        lengths = CumSum(m, i0)  most = ReduceMax<keepdims=0>(lengths)  steps = Range(i0, most, i1)
        tall = Unsqueeze(lengths, v1)  y = Less(steps, tall) }""",
    "the best of those that pass": """(float[?] y, int64[?] at) {
        kept = Compress(column, mask)  found = Shape(kept)  k = Min(found, v3)  y, at = TopK(kept, k) }""",
    "only the count": "(int64[2] y) { i = NonZero(mask)  y = Shape(i) }",
    "a size in int32 and through floats": """(float[?,6] y) {
        f = Cast<to=1>(n)  h = Mul(f, half)  c = Ceil(h)  small = Cast<to=6>(c)  rows = Cast<to=7>(small)
        shape = Concat<axis=0>(rows, v6)  z = ConstantOfShape(shape)  top = ReduceMax(x, v0)  y = Add(z, top) }""",
    "a depth": "(float[N,?] y) { d = Add(n, v1)  values = Slice(column, v0, two)  y = OneHot(m, d, values) }",
    "padding to a multiple": """(float[?] y) {
        kept = Compress(column, mask)  r = Mod(n, v3)  pads = Concat<axis=0>(v0, r)  y = Pad(kept, pads) }""",
    "a rank": """(float[?,?] y) {
        first = Slice(x, v0, n, v0)  flat = Squeeze(first)  e = Exp(flat)  shape = Concat<axis=0>(last, v6)
        y = Reshape(e, shape) }""",
    "a size that chooses a branch": """(float[?,6] y) {
        rows = Compress<axis=0>(x, mask)  size = Size(rows)  none = Equal(size, i0)
        y = If(none) <then_branch = t () => (float[?,6] p) { p = Identity(x) },
                      else_branch = e () => (float[?,6] q) { q = MatMul(rows, w) }> }""",
}


def rows_of(*signs):
    x = random(len(signs), 6)
    x[:, 0] = abs(x[:, 0]) * signs
    return {"x": x}


@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom(name):
    outputs, body = IDIOMS[name].split("{", 1)
    text = f"g (float[N,6] x) => {outputs} {CONSTANTS} {{ {PROLOGUE} {body}"
    model, feeds = parse(text, w=random(6, 6), two=np.int64([2])), [rows_of(1, -1, 1, 1, 1), rows_of(-1, -1)]
    feeds += [rows_of(-1, 1)] * (name == "a rank")
    original, result = cpu_session(model), optimized(model, precision="fp32")
    with sim.recording() as launches:
        on_cpu = ["Equal"] * ("If" in text)  # arithmetic on sizes, for a node that wants its result on the host
        for feed, found in zip(feeds, run_on_device(result, *feeds, on_cpu=on_cpu), strict=True):
            assert_close(found, original.run(None, feed))
    if "If" not in text:  # `plan` cannot know which branch runs
        assert sum(hexopt.plan(result, inputs=feed).launches for feed in feeds) == len(launches)
