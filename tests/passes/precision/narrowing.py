"""Checks on a narrowed model: the types in it, and that it computes what the original does."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import hexopt
from hexopt.graph import fused
from hexopt.graph.save import to_proto
from hexopt.verifier.agreement import BOUNDS, Agreement
from tests.harness import cpu_session, feeds_for, random, run_on_device

both_targets = pytest.mark.parametrize("target", ["cuda", "onnx"])


def weight(*shape, scale=1.0, seed=0):
    return random(*shape, seed=seed) * np.float32(scale / np.sqrt(shape[0]))


def narrow(model, feed=None, *, precision="fp16", on_device=False, bound=None, **options):
    """The result of `optimize`, held to the original on the CPU provider, and on request on the device."""
    result = hexopt.optimize(model, precision=precision, **options)
    proto, feed = to_proto(result.model), feed or feeds_for(model)
    onnx.checker.check_model(proto, full_check=True)
    agreement = Agreement(bound or BOUNDS[precision.removesuffix("-matmul")])
    wanted = cpu_session(model).run(None, feed)
    for found in [cpu_session(proto).run(None, feed), *(run_on_device(proto, feed) if on_device else ())]:
        assert [each.dtype for each in found] == [each.dtype for each in wanted]
        agreement.compare("outputs", wanted, found)
    assert not agreement.differences
    return result


def weight_types(result):
    """Of the large weights, from the smallest to the largest."""
    tensors = [value.const_value for value in result.model.graph.initializers.values()]
    large = (each for each in tensors if each.size >= 64 and each.dtype.is_floating_point())
    return [each.dtype.name for each in sorted(large, key=lambda each: each.size)]


def stored_types(result):
    """Of what fused nodes write."""
    return [value.dtype.name for node in result.model.graph if node.domain == fused.DOMAIN for value in node.outputs]


def operand_types(result, op_type):
    """Of the first operand of each such node, for the target `onnx`."""
    model = ir.from_proto(onnx.shape_inference.infer_shapes(to_proto(result.model)))
    return [node.inputs[0].dtype.name for node in model.graph.all_nodes() if node.op_type == op_type]
