import itertools
from dataclasses import replace

import numpy as np
import pytest

from hexopt.kernels.products import tilings
from tests.kernels.inspection import machine_code
from tests.kernels.products.cases import force
from tests.kernels.products.quantized import Quantized, levels, scales

U8, S8 = np.uint8, np.int8
SIGNS = list(itertools.product((U8, S8), repeat=2))
ALL_TILINGS = [tiling for tiling in (*tilings.TILINGS, *tilings.DEEP_TILINGS) if tiling.columns > 16]


def integer_product(rows, columns, depth, signs=(U8, S8), by_depth=(True, True), zeros=(True, True), dynamic=False):
    """With a zero point for each row and each column, and the exact result."""
    a, b = levels(signs[0], rows, depth), levels(signs[1], depth, columns)
    za, zb = levels(signs[0], rows) * zeros[0], levels(signs[1], columns, seed=1) * zeros[1]
    feed = {"a": a if by_depth[0] else a.T.copy(), "b": b.T.copy() if by_depth[1] else b}
    feed |= {name: zero for name, zero, is_given in (("za", za, zeros[0]), ("zb", zb, zeros[1])) if is_given}
    first, second = ("Identity" if by_depth[0] else "Transpose"), ("Transpose" if by_depth[1] else "Identity")
    given = ", ".join(name if name in feed else '""' for name in ("za", "zb"))
    case = Quantized(f"l = {first}(a)  r = {second}(b)  y = MatMulInteger(l, r, {given})", feed, dynamic=dynamic)
    return case, lambda: ((a.astype(np.int64) - za[:, None]) @ (b.astype(np.int64) - zb)).astype(np.int32)


@pytest.mark.device
@pytest.mark.parametrize("number", range(2 * len(ALL_TILINGS)))
def test_every_tiling_is_exact_in_every_sign_and_order_without_bank_conflicts(number, monkeypatch):
    force(ALL_TILINGS[number // 2], monkeypatch)
    by_depth = [(True, True), (False, False), (True, False), (False, True)][number % 4]
    case, expected = integer_product(48, 144, (560, 176)[number % 3 == 1], SIGNS[number // 3 % 4], by_depth)
    counted = case.check(expected())
    assert "Fetch::elements>(" not in case.kernels[0].source.partition("__global__")[2]
    assert counted.shared_wavefronts > 0
    assert counted.bank_conflicts == 0


@pytest.mark.device
def test_each_piece_of_the_depth_corrects_for_its_own_zero_points(monkeypatch):
    force(replace(tilings.DEEP_TILINGS[1], most_pieces=2), monkeypatch)
    case, expected = integer_product(40, 48, 560)
    case.check(expected())
    assert case.kernels[-1].name.endswith("_split")


@pytest.mark.device
@pytest.mark.parametrize(
    ("shape", "by_depth", "zeros"),
    [
        ((129, 31, 37), (True, False), (True, False)),
        ((19, 35, 131), (False, True), (False, True)),
        ((1, 40, 1040), (True, True), (True, True)),
        ((50, 1, 48), (True, False), (False, False)),
    ],
)
def test_odd_dynamic_sizes_and_few_rows(shape, by_depth, zeros):
    case, expected = integer_product(*shape, by_depth=by_depth, zeros=zeros, dynamic=True)
    assert case.schedules == ["int8_matmul"]
    case.check(expected())


@pytest.mark.parametrize(
    ("size", "by_depth", "zeros", "architecture"),
    [(2048, True, False, "sm_80"), (2048, False, True, "sm_90"), (2047, True, True, "sm_80")],
)
def test_the_largest_tile_is_on_the_tensor_cores_and_does_not_spill(size, by_depth, zeros, architecture):
    case, _ = integer_product(size, size, size // 8 * 3, by_depth=(by_depth,) * 2, zeros=(zeros,) * 2)
    (kernel,) = case.kernels
    code = machine_code(kernel, architecture)
    assert kernel.name == "int8_matmul_128x128"
    assert "IMMA.16832.U8.S8" in code
    assert "LDSM" in code
    assert ("LDGSTS.E.BYPASS.128" in code) == (size == 2048)
    assert ("IDP.4A" in code) == zeros


@pytest.mark.device
def test_a_very_deep_product_is_split_and_wraps_around():
    depth = 40_000
    feed = {"a": np.full((2, depth), 255, U8), "b": levels(U8, 3, depth) | 240}
    case = Quantized("r = Transpose(b)  y = MatMulInteger(a, r, za, zb)", feed, za=U8(3), zb=U8(5))
    exact = 252 * (feed["b"].astype(np.int64) - 5).sum(1) * np.ones((2, 1), np.int64)
    assert exact.min() > 2**31
    assert case.kernels[-1].name.endswith("_split")
    case.check(exact.astype(np.int32))


@pytest.mark.device
def test_a_gated_unit_with_zero_points_is_one_launch():
    nodes = """x = DequantizeLinear(a, sa, za)  w = DequantizeLinear(b, sb, zb)  p = MatMul(x, w)
        gate, up = Split<axis=1, num_outputs=2>(p)  s = Sigmoid(gate)  y = Mul(s, up)"""
    weights = {"b": levels(S8, 64, 48), "sb": scales(48, size=0.002), "zb": levels(S8, 48) // 8}
    case = Quantized(nodes, {"a": levels(U8, 20, 64)}, sa=scales(), za=U8(120), **weights)
    assert case.schedules == ["int8_matmul"]
    case.check()


@pytest.mark.device
@pytest.mark.parametrize(
    "product",
    [
        "p = MatMulInteger(q, b, z)  f = Cast<to=1>(p)  both = Mul(s, sb)  y = Mul(f, both)",
        "x = DequantizeLinear(q, s, z)  w = DequantizeLinear(b, sb)  y = MatMul(x, w)",
    ],
)
def test_dynamic_quantization_never_stores_the_sums(product):
    feed = {"a": np.random.default_rng(0).standard_normal((2, 9, 48), np.float32)}
    case = Quantized(f"q, s, z = DynamicQuantizeLinear(a)  {product}", feed, b=levels(S8, 48, 32), sb=scales(32))
    assert case.schedules[-1] == "int8_matmul"
    assert len(case.schedules) == 2
    case.check()


def convolution(shape, weights, attributes="", signs=(U8, S8), last=True, zero=7, weight_zeros=False, kind="Conv"):
    """A layer of a QDQ network, with a bias and a residual. The weights are stored with their channels last."""
    groups = shape[1] // weights[1] if kind == "Conv" else 1
    outputs, axis = (weights[0], 0) if kind == "Conv" else (weights[1], 1)
    into, back = ("[0,3,1,2]", "[0,2,3,1]") if last else ("[0,1,2,3]",) * 2
    nodes = f"""i = Transpose<perm={into}>(a)  x = DequantizeLinear(i, sa, za)
        u = Transpose<perm=[0,3,1,2]>(b)  w = DequantizeLinear<axis={axis}>(u, sb{", zb" * weight_zeros})
        bias = DequantizeLinear<axis=0>(c, sc)  p = {kind}<group={groups}{attributes}>(x, w, bias)
        q = QuantizeLinear(p, sy, zy)  y = Transpose<perm={back}>(q)"""
    image = levels(signs[0], *shape)
    feed = {"a": image.transpose(0, 2, 3, 1).copy() if last else image}
    constants = {
        "b": levels(signs[1], *weights).transpose(0, 2, 3, 1).copy(),
        "sa": (sa := scales()),
        "sb": (sb := scales(outputs)),
        "c": levels(np.int16, outputs).astype(np.int32),
        "sc": sa * sb,
        "sy": np.float32(np.sqrt(np.prod(weights) / outputs) / 16),
        "zy": signs[0](100),
    }
    constants |= {"zb": levels(signs[1], outputs) // 8 + (112 if signs[1] is U8 else 0)} if weight_zeros else {}
    (feed if isinstance(zero, np.ndarray) else constants)["za"] = signs[0](zero)
    return Quantized(nodes, feed, **constants)


PADDED = ", pads=[1,1,1,1]"
LAYERS = {
    "padded": ("int8_matmul", lambda: convolution((1, 32, 6, 7), (24, 32, 3, 3), PADDED, zero=130)),
    "run_time_zero": (
        "int8_matmul",
        lambda: convolution((2, 16, 5, 5), (16, 16, 3, 3), PADDED, (S8, U8), zero=np.array(-9), weight_zeros=True),
    ),
    "channels_first": (
        "int8_matmul",
        lambda: convolution((1, 6, 8, 8), (12, 6, 3, 3), PADDED, last=False, zero=99, weight_zeros=True),
    ),
    "pointwise_channels_first": ("int8_matmul", lambda: convolution((1, 32, 4, 8), (16, 32, 1, 1), last=False)),
    "stem": ("int8_matmul", lambda: convolution((1, 3, 12, 12), (64, 3, 7, 7), ", pads=[3,3,3,3], strides=[2,2]")),
    "grouped": ("int8_matmul", lambda: convolution((1, 32, 5, 5), (32, 16, 3, 3), PADDED + ", dilations=[2,1]")),
    "transposed": (
        "int8_matmul",
        lambda: convolution((1, 16, 4, 4), (16, 12, 4, 4), ", strides=[2,2]", weight_zeros=True, kind="ConvTranspose"),
    ),
    "depthwise": (
        "integer_direct",
        lambda: convolution((1, 16, 6, 6), (16, 1, 3, 3), PADDED, zero=128, weight_zeros=True),
    ),
}


@pytest.mark.device
@pytest.mark.parametrize("name", LAYERS)
def test_a_quantized_layer_is_one_launch_of_integers(name):
    schedule, layer = LAYERS[name]
    case = layer()
    assert case.schedules == [schedule]
    case.check()


@pytest.mark.parametrize("name", ["padded", "run_time_zero"])
def test_an_image_padded_with_its_zero_point_is_still_copied_ahead(name):
    (kernel,) = LAYERS[name][1]().kernels
    assert "Fetch::padded_copies>(left), operand<Major::depth, Fetch::copies>(right)" in kernel.source
