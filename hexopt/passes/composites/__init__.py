"""Longhand composites raised to one operator, where the opset has it."""

from hexopt.passes.composites import activations, attention, norms, rotary, softmax
from hexopt.rewrite.rule import rules_in

RULES = rules_in(softmax, norms, activations, rotary, attention)

# What the summary says when one of these has fired. docs/simplifying.md has the details.
CAVEATS = {
    attention.raise_attention.name: "ONNX Runtime's Attention refuses an empty batch or sequence",
    norms.raise_group_norm.name: "ONNX Runtime's CPU provider runs GroupNormalization slowly, and less precisely",
    activations.raise_swish.name: "ONNX Runtime's CPU provider runs Swish more slowly than the longhand",
}
