"""A sample of ONNX's own operator cases, through the kernels; and all of them through constant evaluation.

`python -m tools.conformance` runs all of them through the kernels.
"""

from collections import defaultdict
from dataclasses import replace

import pytest

from hexopt.ops.registry import defined
from tests.harness import cpu_session, op_types
from tools.conformance import AS_GIVEN, Verdict, is_supported, judge, report
from tools.onnx_cases import all_cases

# What is always evaluated ahead of time, or has no case in some supported release of ONNX and its runtime.
UNSAMPLED = {"Constant", "Expm1", "GlobalLpPool", "Log1p", "Shape", "Size"}
UNSAMPLED |= {"Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
BY_FUNCTION = {"SoftmaxCrossEntropyLoss", "Softsign", "Swish", "ThresholdedRelu"}


@pytest.fixture(scope="module")
def cases():
    """Those with one node, by its operator."""
    found = defaultdict(list)
    for case in all_cases():
        if len(nodes := case.model.graph.node) == 1 and is_supported(case):
            found[nodes[0].op_type].append(case)
    return found


@pytest.mark.device
@pytest.mark.parametrize("op_type", sorted(defined().keys() - UNSAMPLED | BY_FUNCTION))
def test_kernels_give_the_expected_outputs(cases, op_type):
    # A case older than opset 7 is read at that one.
    usable = (case.at_opset(max(case.opset, 7)).with_constants(case.size_inputs()) for case in cases[op_type])
    verdict = judge(next(case for case in usable if not case.is_backdated or case.stock_passes()), AS_GIVEN)
    assert (verdict.fault, verdict.left_behind) == (None, None), verdict.name


def test_constant_evaluation_gives_the_expected_outputs():
    folded = 0
    for case in all_cases():
        nodes, arrays = case.model.graph.node, [*case.feed.values(), *case.outputs]
        if len(nodes) == 1 and all(hasattr(array, "dtype") and array.dtype.kind in "biuf" for array in arrays):
            case = case.with_constants(case.feed)
            if case.stock_passes():
                result = case.optimized(target="onnx")
                assert case.mismatch(result.run(cpu_session(result.model))) is None, case.name
                folded += nodes[0].op_type not in op_types(result.model)
    assert folded > 650


@pytest.mark.device
def test_a_case_is_judged_by_its_outputs_and_by_where_it_runs(cases):
    case = cases["Abs"][0]
    assert judge(replace(case, outputs=[case.outputs[0] * 1.001]), AS_GIVEN).fault
    with pytest.warns(UserWarning, match="runs no node"):
        verdict = judge(next(case for case in cases["Resize"] if "antialias" in case.name), AS_GIVEN)
        assert verdict.fault is None
    assert "antialias" in verdict.left_behind


def test_only_a_case_that_draws_numbers_is_judged_by_shape_and_type(cases):
    by_name = {case.name: case for case in cases["Dropout"]}
    drawn, kept = by_name["test_training_dropout"], by_name["test_training_dropout_zero_ratio"]
    assert drawn.mismatch([drawn.outputs[0] + 1]) is None
    assert drawn.mismatch([drawn.outputs[0][0]])
    assert kept.mismatch([kept.outputs[0] + 1])


def test_the_targets_are_no_fault_and_few_left_behind(capsys):
    fine = [Verdict("fine", True, AS_GIVEN)] * 20
    behind = Verdict("behind", True, AS_GIVEN, left_behind="a reason")
    assert report([*fine, behind])
    assert "a reason\n      behind" in capsys.readouterr().out
    assert not report([*fine, behind, behind])
    assert not report(fine, least_on_device=21)
    assert not report([*fine, Verdict("wrong", True, None, fault="1 for 2")])
