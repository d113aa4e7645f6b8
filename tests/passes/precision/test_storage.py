"""The target `cuda`: what is stored narrow, and the kernels that result."""

import os
import re

import ml_dtypes
import numpy as np
import onnx
import pytest

import hexopt
from hexopt.graph.save import to_proto
from models.synthetic import TINY
from tests.harness import assert_close, cpu_session, parse, random, run_on_device
from tests.kernels.inspection import kernels_for, machine_code
from tests.passes.precision.narrowing import narrow, stored_types, weight, weight_types

BLOCK = """g ({0}[N,64] x) => ({0}[N,64] y) {{
    h = MatMul(x, up)  r = Relu(h)  o = MatMul(r, down)  s = Add(o, x)  y = LayerNormalization(s, gain) }}"""
WEIGHTS = {"up": weight(64, 128), "down": weight(128, 64), "gain": random(64)}


@pytest.mark.parametrize(
    ("precision", "stored", "weights", "instruction"),
    [
        ("fp16", ["FLOAT16", "FLOAT16", "FLOAT"], ["FLOAT16"] * 3, "HMMA.16816.F32 "),
        ("bf16", ["BFLOAT16", "BFLOAT16", "FLOAT"], ["BFLOAT16"] * 3, "HMMA.16816.F32.BF16"),
        ("bf16-matmul", ["BFLOAT16", "FLOAT", "FLOAT"], ["FLOAT", "BFLOAT16", "BFLOAT16"], "HMMA.16816.F32.BF16"),
    ],
)
def test_each_mode(precision, stored, weights, instruction):
    model = parse(BLOCK.format("float"), **WEIGHTS)
    result = narrow(model, {"x": random(40, 64)}, precision=precision, on_device=True)
    assert (stored_types(result), weight_types(result), result.unfused) == (stored, weights, {})
    packed = [value.const_value.shape[2:] for value in result.model.graph.initializers.values()]
    assert packed.count((8, 64)) == 2
    code = machine_code(kernels_for(result.model, (40, 64))[1])
    assert instruction in code
    assert set(re.findall(r"LDGSTS\S*", code)) <= {"LDGSTS.E.BYPASS.128", "LDGSTS.E.BYPASS.128.ZFILL"}


@pytest.mark.parametrize("name", ["llama", "mobilenet"])
def test_architectures_take_no_more_launches(name):
    model, feed = to_proto(TINY[name].build()), TINY[name].inputs()
    result = narrow(model, feed)
    assert set(weight_types(result)) == {"FLOAT16"}
    wide, found = (hexopt.plan(each, inputs=feed) for each in (model, result.model))
    assert found.launches <= wide.launches
    assert found.dram_bytes < wide.dram_bytes
    assert sum("attention" in kernel.schedule for kernel in found.kernels) == (2 if name == "llama" else 0)


def test_the_attention_operator_multiplies_halves():
    model = parse(
        """g (float[B,S,32] x) => (float[B,S,32] y) {
            k = MatMul(x, w)  y = Attention<is_causal=1, q_num_heads=2, kv_num_heads=2>(x, k, k) }""",
        w=weight(32, 32),
    )
    result = narrow(model, {"x": random(1, 20, 32)}, on_device=True)
    code = machine_code(kernels_for(result.model, (1, 20, 32))[-1])
    assert set(re.findall(r"HMMA\S*", code)) == {"HMMA.16816.F32"}


@pytest.mark.parametrize("precision", ["fp16", "bf16-matmul"])
def test_optimizing_again_changes_only_what_is_asked(precision):
    once = to_proto(hexopt.optimize(parse(BLOCK.format("float"), **WEIGHTS), precision=precision).model)
    assert to_proto(hexopt.optimize(once, precision=precision).model) == once
    frozen = narrow(once, {"x": random(40, 64)}, precision=precision, dim={"N": 40})
    assert frozen.model.graph.inputs[0].shape == (40, 64)
    assert "FLOAT" not in weight_types(frozen)[1:]


def test_a_model_that_arrives_in_fp16():
    model = parse(BLOCK.format("float16"), **{name: each.astype(np.float16) for name, each in WEIGHTS.items()})
    result = narrow(model, {"x": random(40, 64, dtype=np.float16)}, precision="bf16", on_device=True, bound=1e-2)
    assert set(stored_types(result)) == {"FLOAT16"}
    assert any("float16 already" in note for note in result.notes)


def test_a_model_that_arrives_in_bf16_gains_the_cpu_provider():
    halves = {name: each.astype(ml_dtypes.bfloat16) for name, each in WEIGHTS.items()}
    text = """g (float[N,64] wide) => (float[N,64] result) { x = Cast<to=16>(wide)
        h = MatMul(x, up)  r = Relu(h)  o = MatMul(r, down)  s = Add(o, x)  y = LayerNormalization(s, gain)
        result = Cast<to=1>(y) }"""
    result, feed = hexopt.optimize(parse(text, **halves)), {"x": random(40, 64)}
    wanted = cpu_session(parse(BLOCK.format("float"), **WEIGHTS)).run(None, feed)
    proto, feed = to_proto(result.model), {"wide": feed["x"]}
    onnx.checker.check_model(proto, full_check=True)
    assert_close(cpu_session(proto).run(None, feed), wanted, 5e-2)
    assert_close(*run_on_device(proto, feed), wanted, 5e-2)
    assert "HMMA.16816.F32.BF16" in machine_code(kernels_for(result.model, (40, 64))[0])


@pytest.mark.device
def test_the_body_of_a_loop_is_narrowed_and_carries_float32():
    model = parse(
        """g (float[N,64] x) => (float[N,64] y) {
            y = Loop(turns, , x) <body = b (int64 i, bool go, float[N,64] s) => (bool on, float[N,64] next) {
                on = Identity(go)  h = MatMul(s, up)  r = Relu(h)  next = MatMul(r, down) }> }""",
        up=WEIGHTS["up"],
        down=WEIGHTS["down"],
        turns=np.int64(2),
    )
    result = narrow(model, {"x": random(40, 64)})
    assert weight_types(result) == ["FLOAT16"] * 2
    found = hexopt.verify(model, result.model, device=os.environ["HEXOPT_DEVICE"], inputs={"x": random(40, 64)})
    assert (found.differences, found.host_nodes) == ((), ())


def test_what_another_provider_reads_stays_float32():
    model = parse(
        """g (float[N,4,16] x) => (float[N] y) { h = MatMul(x, w)  y = Det(h) }""", w=weight(16, 4, scale=4) + 1
    )
    result = narrow(model, bound=5e-2)
    assert (stored_types(result), weight_types(result)) == (["FLOAT"], ["FLOAT16"])


@pytest.mark.device
@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_compressed_weights_meet_narrow_activations(weights):
    model = parse(BLOCK.format("float"), up=weight(64, 256), down=weight(256, 64), gain=WEIGHTS["gain"])
    wide, result = (hexopt.optimize(model, precision=each, weights=weights) for each in ("fp32", "fp16"))
    assert hexopt.verify(wide.model, result.model, device=os.environ["HEXOPT_DEVICE"], inputs={"x": random(40, 64)})
    assert stored_types(result)[0] == "FLOAT16"
    assert "HMMA.16816.F32 " in machine_code(kernels_for(result.model, (40, 64))[1])


def test_a_branch_in_bf16_need_not_declare_its_result():
    text = """g (float[4,64] wide, bool which) => (float[4,128] result) { x = Cast<to=16>(wide)
        y = If(which) <
            then_branch = a () => (t) { t = MatMul(x, up) },
            else_branch = b () => (e) { h = MatMul(x, up)  e = Relu(h) }>
        result = Cast<to=1>(y) }"""
    proto = to_proto(hexopt.optimize(parse(text, up=WEIGHTS["up"].astype(ml_dtypes.bfloat16))).model)
    onnx.checker.check_model(proto, full_check=True)
    x = random(4, 64)
    assert_close(cpu_session(proto).run(None, {"wide": x, "which": np.array(True)}), [x @ WEIGHTS["up"]], 5e-2)
