import pytest

from hexopt.base.errors import ModelError
from hexopt.graph.load import load
from hexopt.graph.shapes import Analysis
from hexopt.ops import Unsupported
from hexopt.ops.kind import Kind, kind_of
from tests.harness import parse


def lowered(node, opset=23):
    inputs = "float[N,8] x, float[8] row, float[8,8] square, int64[N] i"
    model = load(parse(f"g ({inputs}) => (y) <int64[1] flat = {{-1}}> {{ {node} }}", opset))
    return Analysis(model).lower(model.graph[0])


@pytest.mark.parametrize(
    ("node", "kind"),
    [
        ("y = Reshape(x, flat)", Kind.VIEW),
        ("y = Transpose(x)", Kind.VIEW),
        ("y = Gelu(x)", Kind.ELEMENTWISE),
        ("y = Add(x, row)", Kind.BROADCAST),
        ("y = Gather(x, i)", Kind.INJECTIVE),
        ("y = Concat<axis=1>(x, x)", Kind.INJECTIVE),
        ("y = Softsign(x)", Kind.ELEMENTWISE),
        ('y = Einsum<equation="ij,ij->i">(x, x)', Kind.REDUCTION),
        ('y = Einsum<equation="ij,kj->ki">(x, square)', Kind.CONTRACTION),
        ("y = Softmax(x)", Kind.REDUCTION),
        ("y = Gemm(x, square, row)", Kind.CONTRACTION),
    ],
)
def test_the_kind_follows_from_the_lowering(node, kind):
    assert kind_of(lowered(node)) == kind


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ("y = Relu<novel=1>(x)", 23),
        ("y = Softsign<novel=1>(x)", 23),
        ("y = Det(x)", 21),
        ("y = BitCast<to=7>(x)", 26),
        ('y = Einsum<equation="...i->i">(x)', 23),
        ("y = com.microsoft.Gelu(x)", 23),
        ("y = Gelu(x)", 19),
        ("y = Add(x, row)", 6),
    ],
)
def test_what_a_lowering_does_not_know_of_is_refused(node, opset):
    with pytest.raises(Unsupported):
        lowered(node, opset)


def test_a_node_with_too_many_inputs_reaches_no_lowering():
    with pytest.raises(ModelError, match="cannot have 2 input"):
        lowered("y = Neg(x, x)", 23)
