from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np
import onnx
import pytest

from hexopt.base.errors import UsageError
from hexopt.ep import nvrtc
from hexopt.ep.device import default_kind, open_device
from hexopt.kernels.gpu import gpu_named
from hexopt.kernels.products.matmul import Matmul
from hexopt.kernels.writing import writer
from tests.harness import device_session, optimized, parse, random
from tests.kernels.inspection import assert_not_serialized, assert_runs, h100, kernels_for, launched, machine_code
from tests.kernels.products.cases import BY_DEPTH, PLAIN, TRANSPOSED, Case

WIDE, NARROW = "wgmma_128x256", "wgmma_128x128"


@pytest.mark.sm_90
@pytest.mark.parametrize(("text", "name"), [(PLAIN, WIDE), (TRANSPOSED, NARROW), (BY_DEPTH, WIDE)])
def test_one_kernel_is_exact_at_ragged_sizes(force, text, name):
    force(name)
    case = Case(text, "float16")
    for rows, columns, depth in [(136, 264, 72), (16, 24, 8), (72, 136, 456)]:
        assert_runs(name, partial(case.check, M=rows, N=columns, K=depth))


@pytest.mark.sm_90
def test_sizes_that_break_the_alignment_fall_back(force):
    force(NARROW)
    case = Case(BY_DEPTH, "float16")
    assert_runs(NARROW, partial(case.check, M=131, N=67, K=40))
    assert_runs("matmul_32x32", partial(case.check, M=131, N=67, K=44))


@pytest.mark.sm_90
def test_a_block_takes_several_tiles_of_a_batch_with_heads(force):
    force(NARROW)
    text = """g (T[B,M,3,K] a, T[B,3,N,K] b, T[B,1,1,N] bias) => (c) {
        x = Transpose<perm=[0,2,1,3]>(a)  y = Transpose<perm=[0,1,3,2]>(b)  p = MatMul(x, y)  c = Add(p, bias) }"""
    assert_runs(NARROW, partial(Case(text, "float16", K=16).check, 1e-3, B=46, M=20, N=12))


@pytest.mark.sm_90
def test_an_output_that_runs_down_and_a_view_that_starts_later(force):
    force(NARROW)
    text = """g (T[M,64] a, T[40,N] b) => (c) <int64[1] from = {24}, int64[1] to = {64}, int64[1] axis = {1}> {
        x = Slice(a, from, to, axis)  p = MatMul(x, b)  c = Transpose(p) }"""
    assert_runs(NARROW, partial(Case(text, "float16").check, M=140, N=136))


def layer(body, depth, dtype=np.float16, **shapes):
    """An optimized model, so that its weights are packed; and those weights. All sums of them are exact."""
    weights = {name: (np.round(random(*shape) * 2) / 8).astype(dtype) for name, shape in shapes.items()}
    to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    text = (
        f"g (float[M,{depth}] a) => (float[M,N] c) {{ r = Relu(a)  x = Cast<to={to}>(r)  {body}  c = Cast<to=1>(y) }}"
    )
    return optimized(parse(text, **weights)), {name: array.astype(np.float64) for name, array in weights.items()}


def check_layer(model, depth, reference, name, tolerance, all_rows=(150,)):
    session = device_session(model)
    for rows in all_rows:
        a, results = np.round(random(rows, depth) * 2) / 2, []
        names = launched(lambda a=a, results=results: results.extend(session.run(None, {"a": a})))
        assert name in names or default_kind() != "sim"
        expected = reference(np.maximum(a, 0))
        np.testing.assert_allclose(results[0], expected, rtol=tolerance, atol=tolerance * 1e-2)


@pytest.fixture
def stored_input(monkeypatch):
    """The layer's input comes from an earlier launch, as it does in a large model."""
    monkeypatch.setattr(Matmul, "_is_better_kept", lambda self, operand, uses: not operand.is_moved)


# The depth decides how long the lines of the weights' tiles are, and the columns how many lines a tile has.
@pytest.mark.sm_90
@pytest.mark.usefixtures("stored_input")
@pytest.mark.parametrize(
    ("depth", "columns", "dtype", "name"),
    [
        (192, 264, np.float16, WIDE),
        (96, 132, ml_dtypes.bfloat16, NARROW),
        (80, 42, ml_dtypes.bfloat16, WIDE),
        (72, 37, np.float16, NARROW),
    ],
)
def test_packed_weights_of_every_tile_shape(force, depth, columns, dtype, name):
    force(name)
    model, weights = layer("y = MatMul(x, w)", depth, dtype, w=(depth, columns))
    assert any(len(tensor.dims) == 4 for tensor in model.graph.initializer)
    # Two launches make a CUDA graph, whose tensor maps must follow the sizes and the addresses.
    check_layer(model, depth, lambda x: x @ weights["w"], name, 2**-8, all_rows=(150, 150, 131, 300, 150))


@pytest.mark.sm_90
@pytest.mark.usefixtures("stored_input")
def test_a_gated_unit(force):
    force(WIDE)
    body = "gate = MatMul(x, v)  up = MatMul(x, w)  open = Tanh(gate)  y = Mul(open, up)"
    model, weights = layer(body, 128, v=(128, 152), w=(128, 152))
    check_layer(model, 128, lambda x: np.tanh(x @ weights["v"]) * (x @ weights["w"]), WIDE, 2**-8)


def names(case, gpu, *shapes):
    return [kernel.name for kernel in kernels_for(case.fused, *shapes, gpu=gpu)]


LARGE = [(4096, 4096)] * 2


def test_it_is_taken_only_where_it_is_asked_for_and_can_run():
    case = Case(PLAIN, "float16")
    assert names(case, h100(WIDE, NARROW), *LARGE) == [WIDE]
    for gpu in (h100(), *(replace(gpu_named(name), preferred=(WIDE,)) for name in ("a100", "b200"))):
        assert names(case, gpu, *LARGE) == ["matmul_128x128"]


@pytest.mark.parametrize(
    ("dtype", "left"),
    [
        ("float", "x = Identity(a)"),
        ("float16", "x = Concat<axis=0>(a, b)"),
        ("float16", "x = Slice(a, last, beyond, axis, last)"),
        ("float16", "x = Slice(a, four, end, axis)"),
    ],
    ids=["tf32", "two buffers", "reversed", "misaligned start"],
)
def test_an_operand_that_is_no_tensor_map_keeps_the_usual_schedule(dtype, left):
    axis, depth = (1, 4088) if "four" in left else (0, 4096)
    text = f"""g (T[4096,4096] a, T[{depth},4096] b) => (c) <int64[1] last = {{-1}}, int64[1] beyond = {{-9999}},
        int64[1] four = {{4}}, int64[1] end = {{4092}}, int64[1] axis = {{{axis}}}> {{ {left}  c = MatMul(x, b) }}"""
    assert names(Case(text, dtype), h100(WIDE), (4096, 4096), (depth, 4096)) == ["matmul_128x128"]


def test_a_misspelt_schedule_is_refused(monkeypatch):
    monkeypatch.setenv("HEXOPT_SCHEDULES", "wgmma_128x255")
    with pytest.raises(UsageError, match="did you mean 'wgmma_128x256'"):
        open_device("sim").for_schedules()


@pytest.mark.parametrize("name", [WIDE, NARROW])
def test_the_assembler_neither_spills_nor_serializes(name):
    text = """g (T[M,K] a, T[K,N] b, T[N] bias, T[M,N] residual) => (c) {
        p = MatMul(a, b)  biased = Add(p, bias)  active = Gelu(biased)  c = Add(active, residual) }"""
    (kernel,) = kernels_for(Case(text, "float16").fused, *LARGE, (4096,), (4096, 4096), gpu=h100(name))
    architecture = nvrtc.architecture_for((9, 0))
    log = nvrtc.compile_source(kernel.source, architecture).log
    # setmaxnreg would wait for ever if the block had been given fewer registers than it shares out.
    assert "Used 168 registers" in log
    assert_not_serialized(kernel)
    code = machine_code(kernel, architecture)
    assert code.count(f"HGMMA.64x{name[-3:]}x16.F32") == 4
    assert all(instruction in code for instruction in ("UTMALDG", "USETMAXREG", "SYNCS"))


@pytest.mark.sm_90
@pytest.mark.parametrize(("strands", "name"), [(2, NARROW), (3, "matmul_32x32"), (4, WIDE)])
def test_strands_of_one_weight(force, strands, name):
    force(WIDE if strands == 4 else NARROW)
    parts = ", ".join("pqrs"[:strands])
    text = f"""g (T[M,K] a, T[{strands * 72},K] b) => (c) {{ w = Transpose(b)  all = MatMul(a, w)
        {parts} = Split<axis=1, num_outputs={strands}>(all)  most = Max({parts[3:]})  c = Sub(p, most) }}"""
    assert_runs(name, partial(Case(text, "float16").check, 1e-3, M=21, K=24))


@pytest.mark.sm_90
def test_a_pointwise_convolution_and_the_parts_of_a_split(force):
    force(NARROW)
    text = """g (T[B,4,6,40] a, T[144,40,1,1] w) => (first, second) <int64[2] cuts = {104, 40}> {
        x = Transpose<perm=[0,3,1,2]>(a)  y = Conv(x, w)  c = Transpose<perm=[0,2,3,1]>(y)
        first, second = Split<axis=3>(c, cuts) }"""
    assert_runs(NARROW, partial(Case(text, "float16").check, B=2))


@pytest.mark.parametrize(
    ("right", "wrong", "report"),
    [
        ("ring.empty().await(ring.parity ^ 1);", "", "misused mbarrier|race in shared"),
        ("ring.full().await(ring.parity);", "", "unwritten shared|race in shared"),
        ("await_products<1>();", "await_products<2>();", "race in shared"),
        ("await_products<0>();", "", "race in registers"),
        ("initialize(WARPS)", "initialize(WARPS / 2)", "race in shared|deadlock"),
    ],
)
def test_the_simulator_would_notice_a_mistake_in_the_pipeline(force, monkeypatch, right, wrong, report):
    force(NARROW)
    header = writer._header
    assert right in header("warpgroups")
    monkeypatch.setattr(writer, "_header", lambda name: header(name).replace(right, wrong))
    with pytest.raises(Exception, match=report):
        Case(BY_DEPTH, "float16").check(M=16, N=16, K=1024)


def test_indices_beyond_32_bits():
    (kernel,) = kernels_for(Case(PLAIN, "float16").fused, (2**17, 2**16), (2**16, 2**16), gpu=h100(WIDE))
    assert "using Index = long long" in kernel.source
    assert "HGMMA" in machine_code(kernel, "sm_90a")
