"""The checks of quantized models must fail where they should."""

import pytest

import hexopt
from hexopt.graph.load import load
from hexopt.verifier.runner import Runner
from models import integers
from tests.harness import feeds_for
from tests.passes.quantized.graphs import spelled, steps, weight
from tests.passes.snippets import snippet

WEIGHT_ONLY = spelled(f"w = DQ({weight('int8', 16, 8)}, {steps(8)})  y = MatMul(x, w)")


@pytest.mark.device
@pytest.mark.parametrize(
    ("levels", "error", "fault"), [(1, 1, None), (1, 2, "up to 2 steps"), (9, 1, "9 of 512 levels")]
)
def test_only_a_few_levels_may_be_off_and_by_one_step(levels, error, fault, monkeypatch, tmp_path):
    class Spoilt(Runner):
        def run(self, arrays):
            outputs = super().run(arrays)
            outputs["y"][:levels] += error * (len(arrays) > 1)  # the functions are given more
            return outputs

    model = snippet("float[512] x", spelled("y = Q(x, `0.1`, `np.uint8(99)`)"))
    hexopt.optimize(model, tmp_path / "out.onnx")
    monkeypatch.setattr(integers, "Runner", Spoilt)
    faults = list(integers.kernel_faults(tmp_path / "out.onnx", feeds_for(model)))
    assert [fault in each for each in faults] == ([True] if fault else [])


def test_a_product_of_floats_is_a_fault():
    (fault,) = integers.schedule_faults(hexopt.plan(snippet("float[20,16] x", WEIGHT_ONLY)))
    assert "not as integers" in fault


def test_a_float_copy_of_a_weight_is_a_fault(tmp_path):
    def faults(body, allocated):
        hexopt.optimize(model := snippet("float[20,16] x", body), path := tmp_path / "out.onnx")
        return list(integers.memory_faults(load(path), feeds_for(model), allocated, hexopt.plan(path)))

    assert not faults(WEIGHT_ONLY, 1000)
    assert "the device holds" in faults(WEIGHT_ONLY, 10**7)[0]
    assert "from weights alone" in faults(WEIGHT_ONLY.replace("MatMul(x, w)", "Neg(w)"), 1000)[0]
