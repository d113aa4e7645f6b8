"""A worked example of a rule file: `hexopt optimize in.onnx out.onnx --rules examples/merge_sibling_gemms.py`.

It is for a model with several small heads on one feature vector, each exported as Gemm, then Sigmoid. They become one
wide Gemm, one Sigmoid and a Split. hexopt's own rules would merge at most the Gemms.
"""

from hexopt.rules import Const, Siblings, op, rule

HEAD = op.Sigmoid(
    op.Gemm("features", Const("weight", rank=2), Const("bias", rank=1), transB=1).unshared(),
)


@rule(Siblings(HEAD, sharing="features"))
def merge_sigmoid_heads(build, features, weight, bias):
    """Heads that read the same features are one wide head."""
    # `weight` and `bias` are tuples, with an entry for each head.
    widths = [build.shape(each)[0] for each in weight]
    build.require([build.shape(each) for each in bias] == [(width,) for width in widths], "a bias is broadcast")
    # A Concat of constants is folded afterwards, without the weights being held in memory.
    scores = build.Gemm(features, build.Concat(*weight, axis=0), build.Concat(*bias, axis=0), transB=1)
    return build.node("Split", build.Sigmoid(scores), split=widths, axis=1, outputs=len(widths))
