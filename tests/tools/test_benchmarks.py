"""The benchmarks' own bookkeeping. Nothing here asserts a time."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from hexopt import optimize, register
from hexopt.ep.bridge import PROVIDER_NAME
from hexopt.ep.device import KINDS
from hexopt.graph.save import save
from models.synthetic import TINY
from tools import benchmark_scaling, inference_times, null_device
from tools.benchmark_host_cost import Bound
from tools.benchmark_optimizers import benchmark, report, total_ratio
from tools.measuring import MEGABYTE, Cost, ProcessError, measure, measure_hexopt, print_table


def test_peak_memory_is_the_childs_own():
    ballast = np.ones(int(300 * MEGABYTE), np.uint8)
    assert 100 * MEGABYTE < measure("-c", "b'x' * 100_000_000").peak_bytes < ballast.nbytes


def test_a_failure_gives_its_last_words():
    with pytest.raises(ProcessError, match=r"^OSError: why$"):
        measure("-c", "print('noise', flush=True); raise OSError('why')")


def test_tables_are_markdown(capsys):
    print_table("Title", ["", "nodes"], [["bert", "7"]])
    assert capsys.readouterr().out == "\nTitle\n\n|      | nodes |\n| ---- | ----: |\n| bert |     7 |\n"


def test_totals_compare_only_the_models_that_both_managed():
    table = {"a": {"hexopt": 1, "peer": 4}, "b": {"hexopt": 100}}
    assert (total_ratio(table, "peer"), total_ratio(table, "broken")) == (0.25, None)


def test_a_failing_peer_costs_only_its_column(tmp_path, capsys):
    def copy(source, destination):
        shutil.copy(source, destination)
        return Cost(1.0, 1)

    save(TINY["bert"].build(), tmp_path / "bert.onnx")
    entry = SimpleNamespace(path=lambda: tmp_path / "bert.onnx", inputs=TINY["bert"].inputs)
    optimizers = {"hexopt": measure_hexopt, "copy": copy, "broken": lambda *_: measure("-c", "exit(1)")}
    row = benchmark(entry, optimizers, repeats=1, rounds=1)
    assert row.nodes["hexopt"] < row.nodes["copy"] == row.nodes["original"]
    assert list(row.inference) == ["original", "hexopt", "copy"]
    report({"bert": row}, list(optimizers))
    assert "failed" in capsys.readouterr().out


def test_the_null_device_replays_new_lengths_from_one_variant(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, null_device.NAME, None)  # only so that both are restored
    monkeypatch.setenv("HEXOPT_DEVICE", "")
    device, feed = null_device.install(), TINY["minilm"].inputs()
    register()
    optimize(TINY["minilm"].build(), tmp_path / "model.onnx")
    before = device.variants
    bound = Bound(tmp_path / "model.onnx", PROVIDER_NAME, {name: each[:, :2] for name, each in feed.items()})
    for length in (3, 5, 5):
        bound.bind({name: each[:, :length] for name, each in feed.items()})
        bound.run()
    assert device.variants == before + 1


def test_time_ratios_see_through_drift(monkeypatch):
    turns = iter(range(100))
    monkeypatch.setattr(inference_times, "_turn", lambda inference: inference() * 10 ** (next(turns) // 2))
    assert inference_times.time_ratios(lambda: 2, {"slower": lambda: 3}, rounds=5) == {"slower": 1.5}


def test_the_scaling_graph_has_the_size_asked_for_and_idle_rules_leave_it_alone(tmp_path):
    model, rules = tmp_path / "model.onnx", tmp_path / "idle.py"
    assert benchmark_scaling.write_encoder(500, model) == pytest.approx(500, rel=0.1)
    rules.write_text(benchmark_scaling.idle_rules(100))
    assert rules.read_text().count("@rule") == 100
    plain, ruled = (optimize(model, target="onnx", rules=files) for files in ([], [rules]))
    assert plain.nodes_after == ruled.nodes_after
