"""The regression suite's own judgement, on small models. CI runs it on the zoo, with `python -m models.check`."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from hexopt import optimize, plan
from hexopt.passes.opset import ConversionError
from models import check, simulation
from models.decoding import PROMPT, greedy_tokens
from models.reference import Reference
from models.zoo import ZOO, Entry

FEEDS = {"usual": {"x": np.float32([1, 2])}, "other": {"x": np.float32([1, 2, 3])}}


def write(path, body, output="y"):
    text = f'<ir_version: 8, opset_import: ["": 17], doc_string: "{"." * 100_000}">'
    onnx.save(onnx.parser.parse_model(f"{text} g (float[n] x) => (float[m] {output}) {{ {body} }}"), path)
    return path


def scaling(path, factor):
    return write(path, f"k = Constant<value_float={float(factor)}>() y = Mul(x, k)")


class Toy(Entry):
    """Its recipe is the path of its file."""

    def path(self):
        return Path(self.recipe)

    def feeds(self, *, simulated=False):
        return {size: {"x": np.tile(feed["x"], 64)} for size, feed in FEEDS.items()}


@pytest.fixture
def suite(tmp_path, capsys):
    """Runs the suite on one model, and gives what it printed. `suite.record` is the file of counts."""
    model = write(tmp_path / "toy.onnx", "a = Identity(x) y = Exp(a)")
    entry = Toy("toy", str(model), dict, {}, goal=1)

    def run(*, record=False, targets=check.TARGETS, **changes):
        passed = check.check([dataclasses.replace(entry, **changes)], run.record, record=record, targets=targets)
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


def test_kernels_run_on_the_simulator_and_their_launches_are_recorded(suite):
    printed = suite(record=True, targets=["sim"], most_launches=1)
    assert "1 launches (limit 1); 100.0% of the sectors' bytes used; modelled bytes off by at most 0.0%" in printed
    assert json.loads(suite.record.read_text())["toy"] == {"sim": {"launches": 1}}


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("y = Abs(x)", "relative error"),
        ("[stray] a = Unique<sorted=0>(x) y = Exp(a)", "ran on the CPU provider: "),
        ("a = Compress<axis=0>(x, all) y = Exp(a)", " launches are more than the 1 allowed"),
    ],
)
def test_bad_kernels_fail(suite, monkeypatch, tmp_path, body, fault):
    spoilt = write(tmp_path / "spoilt.onnx", f"all = Cast<to=9>(x) {body}")
    monkeypatch.setattr(check, "optimize", lambda _, destination, **options: optimize(spoilt, destination, **options))
    printed = suite(record=True, targets=["sim"], most_launches=1)
    assert fault in printed
    assert printed.endswith("0 passed, 1 failed\n")


@pytest.mark.parametrize(("factor", "agrees"), [(0.85, False), (0.95, True), (1.05, True), (1.15, False)])
def test_modelled_bytes_must_be_near_the_counted_ones(suite, monkeypatch, factor, agrees):
    def misjudge(*arguments, **options):
        report = plan(*arguments, **options)
        kernels = [dataclasses.replace(each, dram_bytes=round(each.dram_bytes * factor)) for each in report.kernels]
        return dataclasses.replace(report, kernels=kernels)

    monkeypatch.setattr(simulation, "plan", misjudge)
    assert agrees == ("is modelled at" not in suite(record=True, targets=["sim"], most_launches=1))


@pytest.mark.parametrize(("pool_bytes", "passes"), [(1100, True), (1101, False)])
def test_the_pool_must_be_near_the_peak_of_live_bytes(suite, monkeypatch, pool_bytes, passes):
    def waste(*arguments, **options):
        return dataclasses.replace(plan(*arguments, **options), pool_bytes=pool_bytes, peak_live_bytes=1000)

    monkeypatch.setattr(simulation, "plan", waste)
    assert passes == suite(record=True, targets=["sim"], most_launches=1).endswith("1 passed, 0 failed\n")


def test_greedy_decoding_feeds_each_step_its_own_cache():
    def count_the_cache(feed):
        """The likeliest token is the length of the cache."""
        cache = {
            name.replace("past", "present"): np.pad(array, [(0, 0), (0, 0), (0, feed["input_ids"].size), (0, 0)])
            for name, array in feed.items()
            if name.startswith("past")
        }
        length = cache["present.0.key"].shape[2]
        assert feed["attention_mask"].shape == (1, length)
        return {"logits": np.eye(99)[np.newaxis, : length + 1], **cache}

    assert greedy_tokens(count_the_cache) == list(range(len(PROMPT), len(PROMPT) + 8))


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


def test_kernels_are_compiled_for_every_architecture(suite):
    assert "compiled 4 of 4 distinct kernels" in suite(record=True, targets=["compile"], most_launches=1)
    assert "toy" not in json.loads(suite.record.read_text())
