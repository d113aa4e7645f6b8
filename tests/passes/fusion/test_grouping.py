"""Which nodes come to share a kernel, and which near misses do not."""

import numpy as np
import pytest

import hexopt
from hexopt.base.options import Options
from hexopt.passes.fusion import refusals
from tests.harness import assert_device_agrees, op_types, optimized, parse, random
from tests.passes.fusion.bodies import bodies

LAST = "<int64[1] last = {-1}>"


def square(nodes):
    return parse(f"g (float[N,48] x) => (float[N,48] y) {LAST} {{ {nodes} }}", w=random(48, 48) / 7)


def groups(model):
    """Also checks the results, and that each fused node is one launch."""
    result = assert_device_agrees(model, {"N": 5}, {"N": 1})
    assert hexopt.plan(result, dim={"N": 5}).launches == len(result.graph.node)
    return bodies(optimized(model, precision="fp32"))


@pytest.mark.device
@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("a = Tanh(x)  b = Abs(a)  c = Exp(a)  y = Add(b, c)", ["Tanh Abs Exp Add"]),
        ("m = MatMul(x, w)  r = Relu(m)  y = Add(r, x)", ["MatMul Relu Add"]),
        ("r = Relu(x)  y = MatMul(r, w)", ["Relu MatMul"]),
        ("a = MatMul(x, w)  r = Relu(a)  y = MatMul(r, w)", ["MatMul Relu", "MatMul"]),
        ("m = MatMul(x, w)  y = Softmax(m)", ["MatMul", "Softmax"]),
        ("s = Softmax(x)  y = MatMul(s, w)", ["Softmax MatMul"]),
        (
            "m = ReduceMean(x, last)  c = Sub(x, m)  v = ReduceL2(c, last)  y = Div(c, v)",
            ["ReduceMean Sub ReduceL2 Div"],
        ),
        ("a = Softmax<axis=0>(x)  y = Softmax<axis=1>(a)", ["Softmax", "Softmax"]),
        ("a, b = Split<axis=1, num_outputs=2>(x)  y = Concat<axis=1>(b, a)", ["Split Concat"]),
        ("t = Transpose(x)  g = MatMul(t, x)  h = MatMul(g, t)  y = Transpose(h)", ["Gemm", "Gemm Transpose"]),
    ],
)
def test_groups(nodes, expected):
    assert groups(square(nodes)) == expected


@pytest.mark.device
def test_a_norm_also_stores_the_sum_that_feeds_it():
    text = """g (float[N,48] x, float[N,48] z) => (float[N,48] s, float[N,48] y) {
        s = Add(x, z)  y = RMSNormalization(s, gain) }"""
    assert groups(parse(text, gain=random(48))) == ["Add RMSNormalization"]


@pytest.mark.device
def test_independent_kernels_and_sibling_products_share_a_launch():
    maps = "g (float[N,3] x, float[7] z) => (float[N,3] a, float[7] b) { a = Tanh(x)  b = Exp(z) }"
    assert groups(parse(maps)) == ["Tanh Exp"]
    products = """g (float[N,48] x, float[48,40] v, float[48,56] w) => (float[N,40] a, float[N,56] b) {
        a = MatMul(x, v)  b = MatMul(x, w) }"""
    assert groups(parse(products)) == ["MatMul MatMul"]


def test_large_independent_kernels_do_not():
    text = "g (float[9000,9000] x, float[8000,8000] z) => (float[?,?] a, float[?,?] b) { a = Tanh(x)  b = Softmax(z) }"
    assert bodies(optimized(parse(text))) == ["Tanh", "Softmax"]


@pytest.mark.device
def test_a_mask_is_cloned_into_each_consumer_and_never_stored():
    text = """g (float[N,48] x, int64[48] keep) => (float[N,48] y) <float one = {1}, float far = {-50}> {
        c = Cast<to=1>(keep)  d = Sub(one, c)  mask = Mul(d, far)
        a = Add(x, mask)  s = Softmax(a)  t = Softmax<axis=0>(s)  m = MatMul(t, w)  b = Add(m, mask)  y = Tanh(b) }"""
    model = parse(text, w=random(48, 48))
    assert [body.count("Cast") for body in groups(model)] == [1, 0, 1]
    assert all(len(node.output) == 1 for node in optimized(model).graph.node)


def test_costly_work_is_not_repeated_for_each_element_that_it_is_broadcast_to():
    chain = " ".join(f"v{n + 1} = {'Sin' if n % 2 else 'Erf'}(v{n})" for n in range(30))

    def fused(rows):
        text = f"g (float[1024] v0, float[{rows},1024] x) => (float[?,?] y) {{ {chain}  y = Add(x, v30) }}"
        return bodies(optimized(parse(text)))

    assert len(fused(2)) == 1
    assert [body.split()[-1] for body in fused(8192)] == ["Sin", "Add"]


ATTENTION = """g (float[2,N,32] q, float[2,32,N] k, float[2,N,32] v) => (float[2,N,32] y) {{
    s = MatMul(q, k)  p = {}(s)  y = MatMul(p, v) }}"""


def test_attention_is_one_node():
    assert op_types(optimized(parse(ATTENTION.format("Softmax")))) == ["FusedAttention"]


@pytest.mark.parametrize("middle", ["Softmax<axis=0>", "Sigmoid"])
def test_other_chains_of_products_are_not(middle):
    assert "FusedAttention" not in op_types(optimized(parse(ATTENTION.format(middle))))


@pytest.mark.device
def test_a_concat_of_many_operands_is_one_kernel():
    names = [f"x{n}" for n in range(40)]
    inputs = ", ".join(f"float[N,{4 * (1 + n % 3)}] {name}" for n, name in enumerate(names))
    model = parse(f"g ({inputs}) => (float[N,?] y) {{ y = Concat<axis=1>({', '.join(names)}) }}")
    assert groups(model) == ["Concat"]


@pytest.mark.device
def test_long_chains_and_nested_stencils_are_cut_into_kernels():
    chain = " ".join(f"v{n + 1} = Sin(v{n})" for n in range(300))
    assert_device_agrees(parse(f"g (float[N] v0) => (float[N] v300) {{ {chain} }}"))
    # Each step reads the one before at two new distances, so fusing all would take 4,096 loads for each element.
    steps = " ".join(
        f"a{n} = Slice(v{n}, zero, less{n})  b{n} = Slice(v{n}, more{n}, end)  v{n + 1} = Max(a{n}, b{n})"
        for n in range(12)
    )
    bounds = {"zero": 0, "end": 9999} | {f"less{n}": -(2**n) for n in range(12)} | {f"more{n}": 2**n for n in range(12)}
    weights = {name: np.array([bound]) for name, bound in bounds.items()}
    model = parse(f"g (float[5000] v0) => (float[905] v12) {{ {steps} }}", **weights)
    assert 1 < len(assert_device_agrees(model).graph.node) < 12


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("a = MatMul(x, w)  r = Relu(a)  y = MatMul(r, w)", "whole rows or columns"),
        ("a = MatMul(x, w)  y = Softmax(a)", "no attention"),
        ("a = Softmax<axis=0>(x)  y = Softmax<axis=1>(a)", "no schedule does both"),
        ("a = Softmax(x)  y = LRN<size=99>(a)", "LRN gets no fused kernel"),
        ("a = Softmax(x)  b = LRN<size=99>(a)  y = Add(a, b)", "another path"),
    ],
)
def test_each_refusal_has_a_reason(nodes, reason):
    found = refusals(hexopt.optimize(square(nodes)).model, Options())
    assert any(reason in refusal.reason for refusal in found), found


@pytest.mark.parametrize(("width", "is_refused"), [(16, False), (17, True)])
def test_reductions_are_not_tried_one_by_one_inside_a_wide_concat(width, is_refused):
    inputs, sums = zip(*((f"float[N,99] x{n}", f"s{n} = ReduceSum(x{n}, last)") for n in range(width)), strict=True)
    join = f"y = Concat<axis=1>({', '.join(f's{n}' for n in range(width))})"
    model = parse(f"g ({', '.join(inputs)}) => (float[N,?] y) {LAST} {{ {' '.join(sums)} {join} }}")
    found = refusals(hexopt.optimize(model).model, Options())
    assert any("join of many" in refusal.reason for refusal in found) == is_refused


@pytest.mark.parametrize(("steps", "nodes"), [(4, 1), (10, 2)])
def test_concats_that_each_double_the_code_are_cut_into_kernels(steps, nodes):
    chain = " ".join(f"s{n} = Sin(x{n})  x{n + 1} = Concat<axis=1>(x{n}, s{n})" for n in range(steps))
    assert len(optimized(parse(f"g (float[N,M] x0) => (float[N,?] x{steps}) {{ {chain} }}")).graph.node) == nodes


@pytest.mark.parametrize(("side", "is_refused"), [(3, False), (5, True)])
def test_a_large_window_is_not_tried_inside_another(side, is_refused):
    pool = f"MaxPool<kernel_shape=[{side},{side}], pads=[1,1,1,1]>"
    model = parse(f"g (float[1,8,64,64] x) => (float[?,?,?,?] y) {{ a = {pool}(x)  y = {pool}(a) }}")
    found = refusals(hexopt.optimize(model).model, Options())
    assert any("window over windows" in refusal.reason for refusal in found) == is_refused
