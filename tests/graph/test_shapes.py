import numpy as np
import pytest

from hexopt.expr.size import evaluate, substitute
from hexopt.graph.load import load
from hexopt.graph.shapes import Analysis
from tests.harness import cpu_session, feeds_for, parse, random

CONSTANTS = """int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] five = {5}, int64[1] back = {-1},
    int64[1] far = {-9}, int64[2] flat = {-1, 4}, int64 first = {0}, int64 three = {3}, float[1,4] stale"""


def analysed(nodes, inputs="float[N,4] x, float[M,4] z", **weights):
    model = parse(f"g ({inputs}) => (y) <{CONSTANTS}> {{ {nodes} }}", **weights)
    loaded = load(model)
    analysis = Analysis(loaded)
    return model, analysis, analysis.get(loaded.graph.outputs[0])


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Slice(x, zero, five)",
        "y = Slice(x, far, back, zero, two)",
        "y = Slice(x, five, far, zero, back)",
        "y = Add(x, z)",
        "y = Concat<axis=0>(x, z)",
        "t = Transpose(x)  y = Reshape(t, flat)",
        "s = Shape(z)  y = Expand(x, s)",
        "s = Shape(x)  n = Gather(s, first)  y = Range(first, n, three)",
        "stale = Tanh(x)  y = Neg(stale)",
        "y = LpNormalization(x)",
    ],
)
def test_symbolic_shapes_match_the_runtime(nodes):
    model, analysis, info = analysed(nodes)
    session = cpu_session(model)
    for sizes in ({"N": 1, "M": 7}, {"N": 7, "M": 1}, {"N": 12, "M": 12}, {"N": 0, "M": 1}, {"N": 1, "M": 0}):
        values = {symbol: sizes[symbol.name] for symbol in analysis.origins}
        (found,) = session.run(None, feeds_for(model, **sizes))
        assert tuple(evaluate(size, values) for size in info.shape) == found.shape


def test_a_size_that_depends_on_data_is_a_new_symbol():
    _, analysis, info = analysed("y = NonZero(x)")
    assert info.shape[0] == 2
    assert analysis.origins[info.shape[1]][0].name == "y"


def test_other_operators_are_inferred_by_onnx():
    _, analysis, info = analysed("y = ConvInteger(x, w)", "uint8[N,3,8,8] x", w=random(5, 3, 3, 3, dtype=np.uint8))
    assert (analysis.name_of(info.shape[0]), *info.shape[1:]) == ("N", 5, 6, 6)


def test_an_if_keeps_the_sizes_that_its_branches_share():
    branches = "then_branch = t () => (a) { a = Neg(x) }, else_branch = f () => (b) { b = Neg(z) }"
    _, analysis, info = analysed(f"y = If(c) <{branches}>", "float[N,4] x, float[M,4] z, bool c")
    assert (analysis.name_of(info.shape[0]), info.shape[1]) == (None, 4)


def test_nothing_is_known_after_an_operator_of_another_domain():
    assert analysed("stale = com.microsoft.QuickGelu(x)  y = Neg(stale)")[2] is None


@pytest.mark.parametrize(
    ("node", "known"),
    [
        ("Conv<pads=[2,0,1,1], dilations=[2,1]>(x, w)", [True] * 4),
        ("Conv<strides=[2,2]>(x, w)", [True] * 4),
        ('Conv<strides=[6,1], auto_pad="SAME_UPPER">(x, w)', [True, True, False, False]),
        ("ConvTranspose<strides=[2,3], output_padding=[1,0], pads=[1,0,0,1]>(x, w)", [True] * 4),
        ('ConvTranspose<strides=[2,2], output_padding=[1,1], auto_pad="SAME_UPPER">(x, w)', [True] * 4),
        ('ConvTranspose<strides=[4,2], auto_pad="SAME_UPPER">(x, w)', [True, True, False, False]),
        ('MaxPool<kernel_shape=[3,3], dilations=[2,2], auto_pad="SAME_UPPER">(x)', [True, True, False, False]),
        ("AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)", [True] * 4),
        ('Einsum<equation="...ij,...jk->...ik">(w, w)', [True] * 4),
        ("Pad(x, pads)", [True] * 4),
        ("Resize(x, , scales)", [True, True, False, True]),
    ],
)
def test_a_size_is_known_only_where_the_runtime_is_sure_to_agree(node, known):
    constants = {"pads": np.array([0, 0, 2, -1, 1, 0, 0, 3]), "scales": np.array([1, 1, 1.7, 2], np.float32)}
    model, analysis, info = analysed(f"y = {node}", "float[1,3,H,9] x", w=random(3, 3, 3, 3), **constants)
    (found,) = cpu_session(model).run(None, feeds_for(model, H=7))
    sizes = [substitute(size, {next(iter(analysis.origins)): 7}) for size in info.shape]
    assert [isinstance(size, int) for size in sizes] == known
    assert all(size == real for size, real in zip(sizes, found.shape, strict=True) if isinstance(size, int))
