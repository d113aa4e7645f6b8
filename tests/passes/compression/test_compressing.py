"""`--weights`."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import hexopt
from hexopt.base.errors import UsageError
from hexopt.verifier.agreement import relative_error
from tests.harness import assert_close, cpu_session, feeds_for, op_types, optimized, parse, random, run_on_device

# Of rounding normal weights: a step is about 6/255 of a deviation in int8 and 4/15 in int4, and errors are uniform.
LOSS = {"int8": 0.012, "int4": 0.1}


def linear(opset=23, weight=None, dtype="float"):
    weight = random(96, 40, dtype=np.dtype("float32" if dtype == "float" else dtype)) if weight is None else weight
    return parse(f"g ({dtype}[M,96] x) => ({dtype}[M,40] y) {{ [layer] y = MatMul(x, w) }}", opset, w=weight)


def tied():
    text = """g (int64[M] ids) => (float[M,200] y) {
        rows = Gather(table, ids)
        x = Tanh(rows)
        head = Transpose(table)
        y = MatMul(x, head) }"""
    return parse(text, table=random(200, 64))


MODELS = {
    "matmul": linear(),
    "float16": linear(dtype="float16"),
    "tied": tied(),
    "gemm": parse("g (float[M,70] x) => (float[M,33] y) { y = Gemm<transB=1>(x, w) }", w=random(33, 70)),
    "left": parse("g (float[64,M] x) => (float[48,M] y) { y = MatMul(w, x) }", w=random(48, 64)),
    "batch": parse("g (float[2,M,64] x) => (float[2,M,24] y) { y = MatMul(x, w) }", w=random(2, 64, 24)),
    "conv": parse(
        "g (float[1,32,6,6] x) => (float[1,24,6,6] y) { y = Conv<pads=[1,1,1,1]>(x, w) }", w=random(24, 32, 3, 3)
    ),
    "conv_transpose": parse(
        "g (float[1,32,6] x) => (float[1,16,14] y) { y = ConvTranspose<strides=[2]>(x, w) }", w=random(32, 16, 4)
    ),
}


def largest_weights(model):
    tensors = model.graph.initializer
    most = max(np.prod(tensor.dims) for tensor in tensors)
    return [onnx.TensorProto.DataType.Name(each.data_type).lower() for each in tensors if np.prod(each.dims) == most]


def loss_of(result, model):
    feed = feeds_for(model, M=16)
    return relative_error(*(cpu_session(each).run(None, feed)[0].astype(np.float64) for each in (model, result)))


@pytest.mark.parametrize("target", ["onnx", "cuda"])
@pytest.mark.parametrize("weights", LOSS)
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_a_weight_is_stored_once_and_loses_only_its_rounding(model, weights, target):
    result = optimized(model, weights=weights, target=target)
    weights = "int8" if model is MODELS["tied"] else weights
    assert largest_weights(result) == [weights]
    assert LOSS[weights] / 10 < loss_of(result, model) < LOSS[weights]


@pytest.mark.device
@pytest.mark.parametrize(("name", "weights"), [("tied", "int8"), ("conv", "int8"), ("conv", "int4")])
def test_the_kernels_expand_it(name, weights):
    result = optimized(MODELS[name], weights=weights, precision="fp32")
    feed = feeds_for(result)
    assert_close(*run_on_device(result, feed), cpu_session(result).run(None, feed))
    assert sum("compressed<Piece<" in kernel.source for kernel in hexopt.plan(result, inputs=feed).kernels) == 1


def test_a_table_that_is_only_looked_up_in_has_8_bits():
    model = parse("g (int64[M] ids) => (float[M,64] y) { y = Gather(table, ids) }", table=random(200, 64))
    result = optimized(model, weights="int4", target="onnx")
    assert largest_weights(result) == ["int8"]
    assert loss_of(result, model) < LOSS["int8"]


def test_int8_needs_no_higher_opset():
    result = optimized(linear(11), weights="int8", target="onnx")
    assert (result.opset_import[0].version, largest_weights(result)) == (11, ["int8"])
    assert loss_of(result, linear(11)) < LOSS["int8"]


def test_int4_says_which_opset_it_needs():
    with pytest.raises(UsageError, match="is at opset 17; add --opset 21"):
        hexopt.optimize(linear(17), weights="int4", target="onnx")
    assert largest_weights(optimized(linear(17), weights="int4", target="onnx", opset=21)) == ["int4"]


@pytest.mark.parametrize("weights", LOSS)
def test_zeros_and_tiny_columns_stay_finite(weights):
    model = linear(weight=random(96, 40) * np.float32([0, 1e-42, 1e-20, 1] * 10))
    assert loss_of(optimized(model, weights=weights, target="onnx"), model) < LOSS[weights]


@pytest.mark.parametrize("weights", LOSS)
@pytest.mark.parametrize(
    "model",
    [
        linear(weight=np.where(random(96, 40) > 3, np.inf, random(96, 40))),
        parse("g (float[M,16] x) => (float[M,16] y) { y = MatMul(x, w) }", w=random(16, 16)),
        parse("g (float[64,64] x) => (float[64,64] y) { p = MatMul(x, w) y = Max(p, w) }", w=random(64, 64)),
    ],
    ids=["infinite", "small", "read_by_another_operator"],
)
def test_what_stays_float(model, weights):
    result = hexopt.optimize(model, weights=weights, target="onnx")
    assert "compress_weights" not in result.fired
    assert any("--weights changed nothing" in note for note in result.notes)


@pytest.mark.parametrize("target", ["onnx", "cuda"])
@pytest.mark.parametrize("weights", LOSS)
def test_compressing_twice_changes_nothing_more(weights, target):
    once = optimized(linear(), weights=weights, target=target)
    twice = optimized(once, weights=weights, target=target)
    assert op_types(twice) == op_types(once)
    stored = (sorted((each.data_type, [*each.dims]) for each in model.graph.initializer) for model in (once, twice))
    assert next(stored) == next(stored)
    assert loss_of(twice, once) == 0


def test_a_pinned_node_keeps_its_weight():
    assert largest_weights(optimized(linear(), weights="int4", keep_fp32="layer")) == ["float"]


@pytest.mark.parametrize("weights", LOSS)
@pytest.mark.parametrize(("least", "stored"), [(1, "FLOAT16"), (1e-9, "FLOAT")])
def test_scales_are_halves_unless_a_channel_is_too_small_for_them(weights, least, stored):
    model = linear(weight=random(96, 40) * np.float32([least, 0, 1, 1] * 10))
    result, feed = optimized(model, weights=weights), feeds_for(model, M=64)
    types = {onnx.TensorProto.DataType.Name(each.data_type) for each in result.graph.initializer}
    assert types & {"FLOAT", "FLOAT16"} == {stored}
    assert relative_error(*(cpu_session(each).run(None, feed)[0][:, ::4] for each in (model, result))) < LOSS[weights]


@pytest.mark.parametrize("target", ["onnx", "cuda"])
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("weights", LOSS)
def test_with_a_half_precision(weights, precision, target):
    result = optimized(linear(), weights=weights, precision=precision, target=target)
    assert largest_weights(result) == [weights]
    if (precision, target) != ("bf16", "onnx"):  # which the CPU provider cannot run
        assert loss_of(result, linear()) < LOSS[weights]


@pytest.mark.device
@pytest.mark.parametrize(("weights", "precision"), [("int4", "fp16"), ("int8", "fp16"), ("int4", "bf16")])
def test_halves_are_expanded_for_the_tensor_cores(weights, precision):
    result = optimized(linear(), weights=weights, precision=precision)
    feeds = [feeds_for(result, M=rows) for rows in (3, 20)]
    for feed, found, core in zip(feeds, run_on_device(result, *feeds), ("PairCore>", "Matmul<TensorCore"), strict=True):
        assert_close(found, cpu_session(result).run(None, feed))
        (kernel,) = hexopt.plan(result, inputs=feed).kernels
        assert core in kernel.source
        assert "Known::half_scale>" in kernel.source


@pytest.mark.parametrize("target", ["onnx", "cuda"])
@pytest.mark.parametrize("weights", LOSS)
def test_the_branches_of_an_if_share_one_copy(weights, target):
    text = """g (float[M,96] x, bool test) => (float[M,40] y) {
        y = If(test) <then_branch = a () => (float[M,40] p) { p = MatMul(x, w) },
                      else_branch = b () => (float[M,40] q) { t = Tanh(x) q = MatMul(t, w) }> }"""
    model = parse(text, w=random(96, 40))
    result = optimized(model, weights=weights, target=target)
    assert largest_weights(result) == [weights]
    assert loss_of(result, model) < LOSS[weights]


@pytest.mark.parametrize("target", ["onnx", "cuda"])
@pytest.mark.parametrize("weights", LOSS)
@pytest.mark.parametrize("name", ["matmul", "float16", "tied", "conv"])
def test_the_cpu_provider_runs_it_with_its_own_rewrites(name, weights, target):
    result, feed = optimized(MODELS[name], weights=weights, target=target), feeds_for(MODELS[name])
    (found,) = ort.InferenceSession(result.SerializeToString(), providers=["CPUExecutionProvider"]).run(None, feed)
    # It is free to round the activations to 8 bits.
    assert relative_error(cpu_session(result).run(None, feed)[0].astype(np.float64), found) < LOSS["int8"]


def branching(product, **weights):
    text = f"""g (float[3,64] x, bool which) => (float[3,64] y) {{
        y = If(which) <
            then_branch = a () => (float[3,64] t) {{ {product} }},
            else_branch = b () => (float[3,64] e) {{ e = Gemm<transB=1>(x, shared) }}>
    }}"""
    return parse(text, shared=random(64, 64), **weights)


@pytest.mark.parametrize("target", ["cuda", "onnx"])
@pytest.mark.parametrize(
    ("model", "weights"),
    [
        (branching("t = MatMul(x, shared)"), "int8"),
        (branching("t = MatMul(x, shared)"), "int4"),
        (branching("head = Transpose(shared)  t = MatMul(x, head)"), "int8"),
        (
            branching(
                "w = DequantizeLinear(levels, scale, zero)  t = MatMul(x, w)",
                levels=random(64, 64, dtype=np.int8),
                scale=np.float32(0.01),
                zero=np.int8(2),
            ),
            None,
        ),
    ],
    ids=["int8", "int4", "transposed", "per_tensor"],
)
def test_stock_onnx_runtime_loads_a_weight_in_a_subgraph(model, weights, target):
    """With its own rewrites, which it makes by default."""
    result, feed = optimized(model, weights=weights, target=target), {"x": random(3, 64), "which": np.array(True)}
    session = ort.InferenceSession(result.SerializeToString(), providers=["CPUExecutionProvider"])
    (found,), (wanted,) = session.run(None, feed), cpu_session(model).run(None, feed)
    assert relative_error(wanted, found) < LOSS[weights or "int8"]
