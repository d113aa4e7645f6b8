import numpy as np
import pytest

from tests.harness import op_types, optimized, parse, random
from tests.passes.checks import assert_becomes

WEIGHTS = {"gain": random(8), "bias": random(8, seed=1)}
NUMBERS = """<float eps = {0.01}, float two = {2}, float one = {1}, float zero = {0}, float seven = {7},
    float eight = {8}, float minus_half = {-0.5}, int64[1] last = {-1}, int64[1] rows = {1}>"""

STATISTICS = "m = ReduceMean(x, last) c = Sub(x, m) p = Pow(c, two) v = ReduceMean(p, last) "
ROOT = " a = Add(v, eps) d = Sqrt(a) "
AFFINE = " s = Mul(u, gain) y = Add(s, bias)"
LAYER_NORM = STATISTICS + ROOT + "u = Div(c, d)" + AFFINE
RMS_NORM = "p = Mul(x, x) v = ReduceMean(p, last)" + ROOT + "r = Reciprocal(d) u = Mul(x, r) y = Mul(gain, u)"


def formula(body, dtype="float"):
    return f"g ({dtype}[n,8,8] x, {dtype}[n,8,8] z) => ({dtype}[n,8,8] y) {NUMBERS} {{ {body} }}"


def norms_in(text, opset=23, **weights):
    result = optimized(parse(text, opset, **weights), target="onnx")
    return [name for name in op_types(result) if name.endswith("Normalization")]


@pytest.mark.parametrize(
    "body",
    [
        LAYER_NORM,
        STATISTICS + "a = Add(eps, v) r = Pow(a, minus_half) w = Mul(r, gain) s = Mul(c, w) y = Add(bias, s)",
        STATISTICS + ROOT + "w = Mul(gain, c) s = Div(w, d) y = Add(s, bias)",
        "t = ReduceSum(x, last) m = Div(t, eight) c = Sub(x, m) p = Mul(c, c) q = ReduceSum(p, last) v = Div(q, eight)"
        + (ROOT + "r = Div(one, d) u = Mul(r, c)" + AFFINE),
        """m = ReduceMean(x, last) p = Mul(x, x) q = ReduceMean(p, last) mm = Mul(m, m) w = Sub(q, mm) v = Max(zero, w)
           c = Sub(x, m)"""
        + (ROOT + "u = Div(c, d)" + AFFINE),
        STATISTICS + ROOT + "r = Reciprocal(d) f = Mul(r, gain) s = Mul(x, f) t = Mul(m, f) o = Sub(bias, t)"
        " y = Add(s, o)",
    ],
)
def test_layer_norm(body):
    assert_becomes(formula(body), "LayerNormalization", {"n": 2}, {"n": 0}, opset=18, **WEIGHTS)


@pytest.mark.parametrize(
    "body",
    [
        LAYER_NORM.replace("last", "rows"),
        LAYER_NORM.replace("ReduceMean(p, last)", "ReduceMean(p, rows)"),
        LAYER_NORM.replace("ReduceMean(x, last)", "ReduceMean(z, last)"),
        LAYER_NORM.replace("Sub(x, m)", "Sub(m, x)"),
        LAYER_NORM.replace("v = ReduceMean(p, last)", "q = ReduceSum(p, last) v = Div(q, seven)"),
        LAYER_NORM.replace("Pow(c, two)", "Abs(c)"),
        STATISTICS + "r = Sqrt(v) d = Add(r, eps) u = Div(c, d)" + AFFINE,
    ],
)
def test_layer_norm_lookalikes(body):
    assert not norms_in(formula(body), opset=18, **WEIGHTS)


def test_gain_of_other_axes_stays_outside():
    weights = {"gain": random(8, 1), "bias": random(8)}
    assert_becomes(formula(LAYER_NORM), "LayerNormalization Mul Add", **weights)


def test_rms_norm():
    assert_becomes(formula(RMS_NORM), "RMSNormalization", {"n": 2}, {"n": 0}, **WEIGHTS)
    assert not norms_in(formula(RMS_NORM), opset=22, **WEIGHTS)
    assert not norms_in(formula(RMS_NORM.replace("Mul(x, r)", "Mul(z, r)")), **WEIGHTS)
    assert not norms_in(formula(RMS_NORM.replace("Mul(x, x)", "Mul(x, z)")), **WEIGHTS)


def test_casts_around_a_float16_norm():
    body = "w = Cast<to = 1>(x) p = Pow(w, two) v = ReduceMean(p, last)" + ROOT + "u = Div(w, d) "
    narrow = formula(body + "h = Cast<to = 10>(u) y = Mul(gain, h)", "float16")
    assert_becomes(narrow, "RMSNormalization", gain=random(8, dtype=np.float16))
    wide = formula(body + "s = Mul(u, gain) y = Cast<to = 10>(s)", "float16")
    assert_becomes(wide, "Cast RMSNormalization Cast", gain=random(8))


def grouped(core, image="n,8,h,w", groups=4):
    return f"""g (float[{image}] x) => (float[{image}] y)
        <int64[3] target = {{0, {groups}, -1}}, int64[1] last = {{-1}}, float eps = {{0.01}}, float two = {{2}}> {{
        g = Reshape(x, target) {core} shape = Shape(x) u = Reshape(o, shape) {AFFINE}
    }}"""


INSTANCES = "o = InstanceNormalization<epsilon = 0.01>(g, ones, zeros)"
LONGHAND = STATISTICS.replace("x", "g") + ROOT + "o = Div(c, d)"
PER_CHANNEL = {"gain": random(8, 1, 1), "bias": random(8, 1, 1, seed=1)}
PER_GROUP = {"ones": np.ones(4, np.float32), "zeros": np.zeros(4, np.float32)}


@pytest.mark.parametrize("image", ["n,8,h,w", "2,8,3,5"])
@pytest.mark.parametrize("core", [INSTANCES, LONGHAND])
def test_group_norm(core, image):
    assert_becomes(grouped(core, image), "GroupNormalization", **PER_CHANNEL, **PER_GROUP)


def test_group_norm_lookalikes():
    def raised(text, opset=23, **changes):
        return "GroupNormalization" in norms_in(text, opset, **(PER_CHANNEL | PER_GROUP | changes))

    assert not raised(grouped(INSTANCES), opset=20)
    assert not raised(grouped(INSTANCES), ones=random(4))
    assert not raised(grouped(INSTANCES, "2,8,8,8"), gain=random(8))
    assert not raised(grouped(LONGHAND, "2,8,3,5", groups=3))
