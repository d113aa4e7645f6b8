"""Whatever the scheme, the device gives the right result, and the plan tells how."""

import numpy as np
import pytest

import hexopt
from tests.harness import cpu_session, feeds_for, optimized, run_on_device
from tests.passes.quantized.graphs import s8, spelled, steps, u8, weight
from tests.passes.snippets import snippet

ROWS, IMAGE = "float[2,n,32] x", "float[n,16,6,6] x"
FLOATS = "np.random.default_rng(0).standard_normal"
MATRIX = f"w = DQ<axis=1>({weight('int8', 32, 16)}, {steps(16)})"
KERNEL = f"w = DQ<axis=0>({weight('int8', 16, 16, 3, 3)}, {steps(16)})"


def rounded(parameters="`0.03`, `np.uint8(120)`", attributes=""):
    return f"q = Q{attributes}(x, {parameters})  r = DQ{attributes}(q, {parameters})"


def planned(inputs, body, *, on_cpu=(), tolerance=1e-5):
    model = snippet(inputs, spelled(body))
    result, feed = optimized(model, precision="fp32"), feeds_for(model)
    (found,) = run_on_device(result, feed, on_cpu=on_cpu)
    for got, wanted in zip(found, cpu_session(model).run(None, feed), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())
    return hexopt.plan(result, inputs=feed, placement="all")


@pytest.mark.device
@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[5,32] x", f"{rounded(steps(5, 0.05), '<axis=0>')}  {MATRIX}  y = MatMul(r, w)"),
        (
            f"{ROWS}, float s",
            f'{rounded(f"s, {s8(-7)}")}  {MATRIX}  y = Einsum<equation="abc,cd->dab">(r, w)',
        ),
        (
            IMAGE,
            f"""{rounded(f"`0.03`, {s8(0)}")}  k = Q(`{FLOATS}((16, 16, 3, 3), np.float32)`, `0.02`, {s8(0)})
            w = DQ(k, `0.02`, {s8(0)})  c = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(r, w, {steps(16)})
            b = BatchNormalization(c, {steps(16, 2)}, {steps(16, 3)}, {steps(16, 4)}, {steps(16, 5)})  y = Relu(b)""",
        ),
    ],
    ids=["a scale for each row", "a scale at run time", "quantization-aware training"],
)
def test_schemes_that_run_as_integers(inputs, body):
    report = planned(inputs, body)
    assert report.kernels[-1].schedule.startswith("int8_matmul")
    assert not report.notes


@pytest.mark.device
def test_scales_of_float16_run_as_integers():
    matrix = f"w = DQ({weight('int8', 32, 16)}, `f16(0.01)`)"
    report = planned(
        "float16[2,n,32] x", f"{rounded(f'`f16(0.25)`, {u8(9)}')}  {matrix}  y = MatMul(r, w)", tolerance=2e-3
    )
    assert report.kernels[-1].schedule.startswith("int8_matmul")


@pytest.mark.device
@pytest.mark.parametrize(
    ("inputs", "body", "reason"),
    [
        (IMAGE, f"{rounded(steps(16, 0.05), '<axis=1>')}  {KERNEL}  y = Conv<pads=[1,1,1,1]>(r, w)", "a scale varies"),
        (
            ROWS,
            f"""{rounded()}  w = DQ<axis=0, block_size=16>({weight("int8", 32, 16)}, `{FLOATS}((2, 16), np.float32)`)
            y = MatMul(r, w)""",
            "a scale varies",
        ),
        (ROWS, f"{rounded('`0.001`, `np.int16(5)`')}  {MATRIX}  y = MatMul(r, w)", "its operands are not 8-bit"),
    ],
    ids=["activations by channel", "weights in blocks", "16 bits"],
)
def test_other_schemes_run_as_floats_and_the_plan_says_why(inputs, body, reason):
    report = planned(inputs, body)
    assert not any("int8" in kernel.schedule for kernel in report.kernels)
    (note,) = report.notes
    assert f"a quantized product runs in floats, since {reason}" in note


def test_a_sum_that_could_overflow_is_not_one_of_integers():
    body = f"r = DQ(x, `0.1`, {u8(3)})  w = DQ(z, `0.1`, {u8(4)})  y = MatMul(r, w)"
    model = snippet("uint8[16,k] x, uint8[k,16] z", spelled(body))
    assert not hexopt.plan(model, dim={"k": 30_000}).notes
    assert "could overflow int32" in hexopt.plan(model, dim={"k": 40_000}).notes[0]


@pytest.mark.device
def test_float8_goes_to_the_next_provider():
    body = f"q = Q<output_dtype=17>(x, `0.03`)  r = DQ(q, `0.03`)  {MATRIX}  y = MatMul(r, w)"
    report = planned(ROWS, body, on_cpu=("QuantizeLinear", "DequantizeLinear"))
    assert ["FLOAT8E4M3FN" in reason for reason in report.host_reasons] == [True, True]


@pytest.mark.device
def test_activations_of_4_bits_are_rounded_by_the_next_provider():
    body = f"q = Q<output_dtype=22>(x, `0.5`)  r = DQ(q, `0.5`)  {MATRIX}  y = MatMul(r, w)"
    assert len(planned(ROWS, body, on_cpu=("QuantizeLinear", "DequantizeLinear")).host_reasons) == 2
