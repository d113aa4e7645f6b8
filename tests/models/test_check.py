"""The regression suite's own judgement, on small models. CI runs it on the zoo, with `python -m models.check`."""

import json
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from hexopt import optimize
from hexopt.passes.opset import ConversionError
from models import check
from models.reference import Reference
from models.zoo import ZOO

FEEDS = {"usual": {"x": np.float32([1, 2])}, "other": {"x": np.float32([1, 2, 3])}}


def write(path, body, output="y"):
    text = f'<ir_version: 8, opset_import: ["": 17], doc_string: "{"." * 100_000}">'
    onnx.save(onnx.parser.parse_model(f"{text} g (float[n] x) => (float[m] {output}) {{ {body} }}"), path)
    return path


def scaling(path, factor):
    return write(path, f"k = Constant<value_float={float(factor)}>() y = Mul(x, k)")


@pytest.fixture
def suite(tmp_path, capsys):
    """Runs the suite on one model, and gives what it printed. `suite.record` is the file of counts."""
    model = write(tmp_path / "toy.onnx", "a = Identity(x) y = Exp(a)")
    entry = SimpleNamespace(name="toy", path=lambda: model, feeds=FEEDS.copy, goal=1, goal_at_23=None, unquantized=None)

    def run(*, record=False):
        passed = check.check([entry], run.record, record=record)
        printed = capsys.readouterr().out
        assert passed == printed.endswith(" 0 failed\n")
        return printed

    run.record = tmp_path / "recorded.json"
    run.record.write_text('{"another": {}}')
    return run


def test_counts_must_be_recorded_and_may_only_fall(suite):
    assert "run with --record" in suite()
    assert suite(record=True).endswith("3 passed, 0 failed\n")
    records = json.loads(suite.record.read_text())
    assert list(records) == ["another", "toy"]
    assert records["toy"]["cuda"] == {"nodes": 1, "fused": 1, "on CPU": 0}

    records["toy"]["onnx"]["nodes"], records["toy"]["cuda"]["fused"] = 2, 0
    suite.record.write_text(json.dumps(records))
    printed = suite()
    assert "fused rose from 0 to 1" in printed
    assert printed.endswith("2 passed, 1 failed\n")


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("y = Abs(x)", "relative error"),
        ("y = Exp(undefined)", "ValidationError"),
        (f"unused = Constant<value_floats={[1.0] * 1000}>() y = Exp(x)", "the file grew by"),
    ],
    ids=["wrong", "invalid", "larger"],
)
def test_a_bad_result_fails_and_is_not_recorded(suite, monkeypatch, body, fault):
    def spoil(source, destination, **options):
        write(destination, body)
        return optimize(source, **options)

    monkeypatch.setattr(check, "optimize", spoil)
    printed = suite(record=True)
    assert fault in printed
    assert printed.endswith("0 passed, 3 failed\n")
    assert "toy" not in suite.record.read_text()


@pytest.mark.parametrize(
    ("once_converted", "ending"), [(False, "2 passed, 0 failed\n"), (True, "2 passed, 1 failed\n")]
)
def test_an_opset_out_of_reach_fails_only_if_it_was_once_reached(suite, monkeypatch, once_converted, ending):
    def refuse(source, destination, target, opset):
        if opset:
            raise ConversionError("out of reach")
        return optimize(source, destination, target=target)

    if once_converted:
        suite(record=True)
    monkeypatch.setattr(check, "optimize", refuse)
    assert suite(record=True).endswith(ending)


def test_a_model_that_is_right_only_at_the_usual_size_differs(tmp_path):
    reference = Reference(write(tmp_path / "a.onnx", "y = Abs(x)"), FEEDS)
    frozen = write(tmp_path / "b.onnx", "y = Constant<value_floats=[1.0, 2.0]>()")
    assert reference.compare(frozen).differences == ["other size: output 'y': shape (3,) became (2,)"]


def test_a_renamed_output_differs(tmp_path):
    reference = Reference(write(tmp_path / "a.onnx", "y = Abs(x)"), FEEDS)
    assert "interface" in reference.compare(write(tmp_path / "b.onnx", "z = Abs(x)", "z")).differences[0]


@pytest.mark.parametrize(("factor", "agrees"), [(1.035, True), (0.995, True), (1.06, False), (0.97, False)])
def test_an_int8_model_stays_near_both_its_original_and_the_float_model(tmp_path, factor, agrees):
    reference = Reference(scaling(tmp_path / "int8.onnx", 1.03), FEEDS, scaling(tmp_path / "float.onnx", 1))
    assert agrees == (not reference.compare(scaling(tmp_path / "optimized.onnx", factor)).differences)


def test_every_model_has_a_record():
    assert sorted(json.loads(check.RECORD.read_text())) == sorted(ZOO)
