import pytest

import hexopt
from tests.harness import assert_close, assert_device_agrees, cpu_session, feeds_for, op_types, optimized
from tests.passes.storage import declared_shapes, network, stored_shapes

IMAGE = "(float[N,16,6,7] x) => (float[N,16,6,7] y)"
FIRST, LAST = ("N", 24, 6, 7), ("N", 6, 7, 24)
OPEN, CLOSE = "a = Conv(x, u)", "y = Conv<pads=[1,1,1,1]>(b, v)"
WEIGHTS = {"u": (24, 16, 1, 1), "v": (16, 24, 3, 3)}


def images(model):
    return sorted(shape for shape in declared_shapes(model).values() if shape[:1] == ("N",))


def conversions(model):
    bodies = {each.overload: [node.op_type for node in each.node] for each in model.functions}
    return sum(bodies.get(node.overload) == ["Transpose"] for node in model.graph.node)


def assert_agrees_on_the_cpu(model, result):
    feed = feeds_for(model)
    assert_close(cpu_session(result).run(None, feed), cpu_session(model).run(None, feed))


def test_an_image_between_convolutions_is_channels_last_unless_that_is_skipped():
    model = network(IMAGE, f"{OPEN} b = Relu(a) {CLOSE}", **WEIGHTS)
    result = optimized(model)
    assert images(result) == [LAST]
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert images(optimized(model, skip="assign_layouts")) == [FIRST]
    assert hexopt.plan(model).modelled_seconds < hexopt.plan(model, skip="assign_layouts").modelled_seconds


@pytest.mark.parametrize(
    "middle",
    [
        "b = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(a)",
        "m = GlobalAveragePool(a)  s = Sigmoid(m)  b = Mul(a, s)",
        "p = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(a)  c = Concat<axis=1>(a, p)  b = Conv(c, w)",
    ],
)
def test_the_layout_passes_through_other_operators(middle):
    model = network(IMAGE, f"{OPEN} {middle} {CLOSE}", w=(24, 48, 1, 1), **WEIGHTS)
    result = optimized(model)
    assert_agrees_on_the_cpu(model, result)
    assert LAST in images(result) and FIRST not in images(result)
    assert conversions(result) == 0


@pytest.mark.parametrize("axes", [1, 3])
def test_other_ranks(axes):
    sizes, pads = (5, 6, 7)[-axes:], [1] * 2 * axes
    image = f"float[N,16,{','.join(map(str, sizes))}]"
    nodes = f"a = Conv(x, u)  b = Relu(a)  y = Conv<pads={pads}>(b, v)"
    model = network(f"({image} x) => ({image} y)", nodes, u=(24, 16, *[1] * axes), v=(16, 24, *[3] * axes))
    result = optimized(model)
    assert images(result) == [("N", *sizes, 24)]
    assert_agrees_on_the_cpu(model, result)


def test_a_constant_that_is_laid_over_an_image_is_transposed_in_the_file():
    model = network(IMAGE, f"{OPEN} b = Mul(a, mask) {CLOSE}", mask=(1, 24, 6, 7), **WEIGHTS)
    result = optimized(model)
    assert (1, 6, 7, 24) in stored_shapes(result) and (1, 24, 6, 7) not in stored_shapes(result)
    assert_agrees_on_the_cpu(model, result)


def test_a_default_that_is_laid_over_an_image_stays():
    signature = "(float[N,16,6,7] x, float[1,24,6,7] mask) => (float[N,16,6,7] y)"
    result = optimized(network(signature, f"{OPEN} b = Mul(a, mask) {CLOSE}", mask=(1, 24, 6, 7), **WEIGHTS))
    assert (1, 24, 6, 7) in stored_shapes(result) and (1, 6, 7, 24) not in stored_shapes(result)


@pytest.mark.parametrize(
    ("output", "reader"),
    [
        ("float[N,24,6,7] b", ""),
        ("int64[4,M] z", "z = NonZero(b)"),
        (
            "float[N,24,6,7] z",
            """z = If(flag) <then_branch = t () => (float[N,24,6,7] p) { p = Neg(b) },
                             else_branch = e () => (float[N,24,6,7] q) { q = Abs(b) }>""",
        ),
    ],
)
def test_what_others_see_keeps_its_layout(output, reader):
    signature = f"(float[N,16,6,7] x, bool flag) => (float[N,16,6,7] y, {output})"
    model = network(signature, f"{OPEN} b = Relu(a) {CLOSE} {reader}", **WEIGHTS)
    result = optimized(model)
    assert declared_shapes(result).get("b", FIRST) == FIRST
    assert_agrees_on_the_cpu(model, result)


@pytest.mark.device
def test_an_input_is_converted_once_and_only_where_that_pays():
    signature = "(float[N,64,9,9] x) => (float[N,96,9,9] y)"
    nodes = "a = Conv<pads=[2,2,2,2]>(x, u)  b = Conv<pads=[1,1,1,1]>(x, v)  y = Mul(a, b)"
    assert (
        conversions(assert_device_agrees(network(signature, nodes, u=(96, 64, 5, 5), v=(96, 64, 3, 3)), {"N": 1})) == 1
    )
    assert conversions(optimized(network(signature.replace("9,9", "8,8"), "y = Conv(x, u)", u=(96, 64, 1, 1)))) == 0


def test_equal_layers_share_one_function_and_none_is_left_over():
    layers = " ".join(f"c{n} = Conv<pads=[1,1,1,1]>(r{n}, w{n})  r{n + 1} = Relu(c{n})" for n in range(5))
    signature = "(float[N,16,6,7] r0) => (float[N,16,6,7] r5)"
    result = optimized(network(signature, layers, **{f"w{n}": (16, 16, 3, 3) for n in range(5)}))
    called = [node.overload for node in result.graph.node if node.op_type == "FusedConv"]
    assert len(called) == 5 and len(set(called[1:4])) == 1
    assert {each.overload for each in result.functions} == {node.overload for node in result.graph.node}


def test_a_transformer_is_left_as_it_is():
    signature = "(float[N,16,24] x) => (float[N,16,24] y)"
    nodes = "a = MatMul(x, u)  b = Softmax<axis=1>(a)  c = MatMul(b, v)  y = Add(c, x)"
    assert "assign_layouts" not in hexopt.optimize(network(signature, nodes, u=(24, 24), v=(24, 24))).fired


def test_only_the_patches_of_a_vision_transformer_move():
    signature = "(float[N,16,32] x) => (float[N,16,24] y)"
    nodes = """p = Conv<strides=[2]>(x, w)  t = Transpose<perm=[0,2,1]>(p)  n = Softmax(t)
               a = MatMul(n, u)  b = Softmax(a)  c = MatMul(b, v)  y = Add(c, n)"""
    assert set(images(optimized(network(signature, nodes, w=(24, 16, 2), u=(24, 24), v=(24, 24))))) == {("N", 16, 24)}


@pytest.mark.parametrize("target", ["onnx", "cuda"])
def test_a_file_can_be_optimized_again(target):
    model = network(IMAGE, f"{OPEN} b = Relu(a) {CLOSE}", **WEIGHTS)
    first = optimized(model)
    again = optimized(first, target=target)
    assert op_types(again) == op_types(model if target == "onnx" else first)
    assert stored_shapes(again) == stored_shapes(model if target == "onnx" else first)
    assert_agrees_on_the_cpu(model, again)
