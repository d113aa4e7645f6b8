"""hexopt's kernels keep the counts at which they were compared with Triton's. Triton itself is not needed."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from hexopt.kernels.gpu import gpu_named
from tools.kernel_benchmark import ours
from tools.kernel_benchmark.__main__ import report
from tools.kernel_benchmark.cases import CASES, check
from tools.kernel_benchmark.counts import Resources, Row, mean_ratio, read_record

RECORDED = read_record()
SLACK = 1.03  # for another release of NVRTC
# On sm_90 the other kernels are the same source.
HELD = [each for each in ours.SETTINGS if each.gpu == "a100" or (each.candidate and "whisper" not in each.case)]


@pytest.mark.parametrize("setting", HELD, ids=lambda setting: setting.name)
def test_no_count_has_risen(setting):
    launch, counted = ours.run(setting)
    recorded = RECORDED[setting.name].ours
    cure = f"if that is meant, run: python -m tools.kernel_benchmark --record --only '{setting.name}'"
    assert ours.tile_of(CASES[setting.case], launch) == recorded.tile, cure
    assert counted.instructions <= SLACK * recorded.instructions, cure
    assert counted.global_sectors <= recorded.sectors, cure
    assert counted.shared_wavefronts <= recorded.wavefronts, cure


def test_the_manual_has_the_recorded_tables(capsys):
    def rows(text):
        return {re.sub(r" +", " ", line) for line in text.splitlines() if re.match(r"\| (`|Geometric)", line)}

    report({setting: RECORDED[setting.name] for setting in ours.SETTINGS})
    manual = (Path(__file__).parents[2] / "docs" / "benchmarks.md").read_text()
    assert rows(capsys.readouterr().out) - rows(manual) == set()


def test_a_count_of_zero_does_not_flatter_the_mean():
    some = RECORDED["a100 matmul_vit"].ours
    rows = [Row(replace(some, wavefronts=n), replace(some, wavefronts=10)) for n in (0, 10, 40)]
    assert mean_ratio(rows, "wavefronts") == pytest.approx(2)


@pytest.mark.parametrize(
    ("log", "threads", "shared", "warps"),
    [("Used 32 registers", 128, 0, 64), ("Used 130 registers", 128, 0, 12), ("Used 32 registers", 256, 96 << 10, 8)],
)
def test_occupancy_is_that_of_the_scarcest_resource(log, threads, shared, warps):
    assert Resources.of(log, threads, shared, gpu_named("a100")).resident_warps == warps


@pytest.mark.parametrize("wrong", [1.01, np.nan])
def test_a_wrong_result_is_not_counted(wrong):
    with pytest.raises(ArithmeticError, match="relative error"):
        check(np.full(4, wrong), np.ones(4), "a kernel")
