import pytest

from hexopt.verifier import verify
from tests.verifier.small import model

CHAIN = "a = Tanh(x) b = Exp(a) c = Sin(b) d = Cos(x) y = Add(c, d)"


@pytest.mark.parametrize(
    ("changed", "tensor", "operator"),
    [
        (CHAIN.replace("Exp", "Abs"), "b", "Abs"),
        (CHAIN.replace("Add", "Sub"), "y", "Sub"),
        ("a = Tanh(x) other = Abs(a) c = Sin(other) d = Cos(x) y = Add(c, d)", "c", "Sin"),
        # A tensor that is only stored in another order or type is not to blame.
        ("t = Transpose(x) a = Tanh(t) e = Exp(a) b = Transpose(e) c = Neg(b) d = Cos(x) y = Add(c, d)", "c", "Neg"),
        ("t = Tanh(x) a = Cast<to=16>(t) e = Cast<to=1>(a) b = Exp(e) c = Neg(b) d = Cos(x) y = Add(c, d)", "c", "Neg"),
        # Nor is one that differs, if what is made of it agrees.
        ("t = Tanh(x) a = Neg(t) e = Neg(a) b = Exp(e) c = Sin(b) d = Abs(x) y = Add(c, d)", "d", "Abs"),
    ],
)
def test_the_first_tensor_that_differs_is_named(changed, tensor, operator):
    first = verify(model(CHAIN), model(changed)).first_divergence
    assert (first.tensor, first.operator) == (tensor, operator)


def test_none_is_named_when_the_models_agree():
    assert verify(model(CHAIN), model(CHAIN)).first_divergence is None
