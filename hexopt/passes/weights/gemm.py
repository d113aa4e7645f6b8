"""Products of two matrices: Gemm takes in the transposes before them and the sum after."""

from onnx_ir import Value

from hexopt.passes.weights.layers import require_unquantized
from hexopt.passes.weights.storage import FLOATS
from hexopt.rewrite import Builder, Exactly, Maybe, Var, op, rule

_A, _B = Var("a", dtype=FLOATS, rank=2), Var("b", dtype=FLOATS, rank=2)
_SWAP = [1, 0]
_OPTIONAL_BIAS = 11  # the opset from which a Gemm needs no third operand


@rule(
    op.Add(op.MatMul(_A, _B).unshared().named("product"), "c"),
    op.Add(op.Gemm(_A, _B).any_attributes().unshared().named("product"), "c"),
    opset=7,
)
def fold_add_into_gemm(build: Builder, a: Value, b: Value, c: Value, product: Value) -> Value:
    """A product of two matrices and an Add are one Gemm."""
    require_unquantized(build, a, b, c)
    build.require(build.shape(product) == build.shape(build.result), "the Add may broadcast the product")
    return build.Gemm(a, b, c, **_attributes(build, product, "alpha", "transA", "transB"))


@rule(
    op.Gemm(op.Transpose(_A, perm="perm"), _B, Maybe("c")).any_attributes(),
    op.Gemm(_A, op.Transpose(_B, perm="perm").named("right"), Maybe("c")).any_attributes(),
    op.MatMul(op.Transpose(_A, perm="perm"), _B),
    op.MatMul(_A, op.Transpose(_B, perm="perm").named("right")),
    opset=7,
)
def fold_transpose_into_gemm(
    build: Builder, a: Value, b: Value, c: Value | None, perm: list[int] | None, right: Value | None
) -> Value:
    """A Transpose of a matrix that is multiplied is a flag of Gemm."""
    build.require(perm in (None, _SWAP), "the Transpose moves nothing")
    build.require(c or build.opset >= _OPTIONAL_BIAS, f"Gemm needs a bias before opset {_OPTIONAL_BIAS}")
    require_unquantized(build, a, b)
    attributes = _attributes(build, build.result, "alpha", "beta", "transA", "transB")
    flag = "transB" if right else "transA"
    return build.Gemm(a, b, c, **attributes | {flag: None if attributes[flag] else 1})


@rule(op.Gemm("a", "b", Exactly(0)).any_attributes(), opset=_OPTIONAL_BIAS)
def drop_zero_gemm_bias(build: Builder, a: Value, b: Value) -> Value:
    """A Gemm needs no bias of zeros."""
    return build.like(build.result, a, b, beta=None)


def _attributes(build: Builder, product: Value, *names: str) -> dict[str, float | None]:
    """None for those that the node leaves out."""
    node = product.producer()
    return {name: build.parameter(product, name) if node and name in node.attributes else None for name in names}
