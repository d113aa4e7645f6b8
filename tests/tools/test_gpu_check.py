"""The runner's own behaviour. CI runs the real steps, with `tools/gpu_check.py --device sim`."""

import json
import time

import pytest

from tools import gpu_cases, gpu_check
from tools.gpu_check import RESULT_PREFIX, Step, run_step, table


def run(code, seconds=60):
    script = f"import os, time; print('{RESULT_PREFIX}{{\"launches\": 3}}'); print('last words'); {code}"
    return run_step(Step("step", ["-c", script], seconds), "sim", time.monotonic() + 60)


@pytest.mark.parametrize(
    ("code", "status"), [("", "ok"), ("exit(3)", "failed"), ("os.kill(os.getpid(), 9)", "crashed")]
)
def test_what_a_step_reported_outlives_it(code, status):
    result = run(code)
    assert (result["status"], result["launches"], result["log"]) == (status, 3, "last words")


def test_a_hang_is_cut_short():
    assert run("time.sleep(600)", seconds=0.1)["status"] == "timed out"


def test_nothing_starts_after_the_deadline():
    assert run_step(Step("step", ["-c", ""], 60), "sim", time.monotonic()) == {"status": "out of time"}


def test_table():
    results = {"map": {"status": "ok", "microseconds": 1234.56}, "bert": {"status": "failed", "log": "first\nwhy\n"}}
    assert table(results).splitlines() == [
        "              hexopt µs",
        "map       ok    1,234.6",
        "bert  failed",
        "bert: why",
    ]


def test_every_case_is_a_step():
    assert sorted(gpu_check.CASES) == sorted([*gpu_cases.CASES, "tune"])


def test_runs_add_up_in_a_file_with_the_cards_name(tmp_path):
    machine = {"machine": {"status": "ok", "card": "NVIDIA H100 80GB/HBM3", "log": "noise"}}
    assert gpu_check.store({"machine": {"status": "failed"}}, tmp_path) is None
    gpu_check.store(machine | {"map": {"status": "ok", "microseconds": 9}}, tmp_path)
    path = gpu_check.store(
        machine | {"map": {"status": "out of time"}, "tune": {"status": "failed", "log": "why"}}, tmp_path
    )
    assert path == tmp_path / "nvidia-h100-80gb-hbm3.json"
    steps = json.loads(path.read_text())["steps"]
    assert (steps["map"]["microseconds"], steps["tune"]["log"], steps["machine"].get("log")) == (9, "why", None)
