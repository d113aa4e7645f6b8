"""Users keep these files. `FIRST_RELEASE` must go on being read as it is."""

import json
import os

import pytest

import hexopt
from hexopt.base.errors import UsageError
from hexopt.ep import winners
from hexopt.ep.caching import cache
from hexopt.ep.device import open_device
from hexopt.ep.programs.program import Program
from hexopt.kernels.gpu import Winner
from hexopt.ops import TensorInfo
from tests.harness import parse

KERNEL = "25131081c0924d4725432e8e13f7dfc0"
FIRST_RELEASE = """{"version": 1, "gpu": "hexopt simulator", "kernels": {"KERNEL": [{"precision": "tf32",
    "least": [[0], [129, 64], [64, 64]], "most": [[0], [256, 64], [64, 64]], "schedules": ["wgmma_128x128"],
    "usual": "matmul_32x32", "usual_seconds": 4e-6, "seconds": 3e-6}]}}""".replace("KERNEL", KERNEL)
WINNER = Winner(KERNEL, "tf32", ((0,), (129, 64), (64, 64)), ((0,), (256, 64), (64, 64)), ("wgmma_128x128",))


@pytest.fixture(scope="module")
def model():
    return hexopt.optimize(parse("g (float[n,64] a, float[64,64] b) => (y) { y = MatMul(a, b) }")).model


@pytest.fixture
def device():
    return open_device("sim")


@pytest.fixture
def path(device):
    (path := winners.path_for(device)).parent.mkdir()
    return path


def test_the_first_format_is_read_and_a_body_keeps_its_name(model, device, path):
    path.write_text(FIRST_RELEASE)
    assert path.name == "hexopt-simulator-sm_80-108.json"
    assert winners.gpu_for(model, device).winners == (WINNER,)


@pytest.mark.parametrize(
    "text",
    [
        *("", "\udcff", "[]", "[" * 100_000, FIRST_RELEASE[:-5], '{"version": 1, "kernels": []}'),
        FIRST_RELEASE.replace('"version": 1', '"version": 2'),
        *(FIRST_RELEASE.replace("[129, 64]", bad) for bad in ("[129]", "[-1, 64]", "[1.5, 64]", "[true, 64]", "7")),
        FIRST_RELEASE.replace('["wgmma_128x128"]', "[[]]"),
    ],
    ids=lambda text: str(len(text)),
)
def test_what_is_damaged_or_newer_is_passed_over(model, device, path, text):
    path.write_text(text, errors="surrogateescape")
    assert winners.gpu_for(model, device).winners == ()


def test_a_schedule_of_another_release_leaves_the_usual_one(model, device, path):
    path.write_text(FIRST_RELEASE.replace("wgmma_128x128", "from_the_future"))
    shapes = zip(model.graph.inputs, [(200, 64), (64, 64)], strict=True)
    constants = {value: TensorInfo(value.dtype, (0,), ()) for value in model.graph.initializers.values()}
    program = Program(model, constants, {v: TensorInfo(v.dtype, s) for v, s in shapes}, winners.gpu_for(model, device))
    (call,) = program.calls
    assert program.target_of(call.node).gpu.preferred == ("from_the_future",)
    assert call.kernel.name.startswith("matmul")


def test_storing_replaces_one_entry_and_keeps_what_it_does_not_know(device, path):
    document = json.loads(FIRST_RELEASE) | {"later": 1}
    document["kernels"][KERNEL].append({"of a later kind": True})
    path.write_text(json.dumps(document))
    winners.store(device, {winners.replace(WINNER, schedules=()): {}})
    found = json.loads(path.read_text())
    assert [each.get("schedules") for each in found["kernels"][KERNEL]] == [[], None]
    assert found["later"] == 1


def test_storing_never_destroys_a_file(device, path, monkeypatch):
    path.write_text(newer := FIRST_RELEASE.replace('"version": 1', '"version": 2'))
    with pytest.raises(UsageError, match="newer than this hexopt"):
        winners.check_storable(device)
    assert path.read_text() == newer

    path.write_text("torn")
    winners.store(device, {WINNER: {}})
    assert path.with_suffix(".damaged").read_text() == "torn"

    def full(_):
        raise OSError(28, "No space left on device")

    whole = path.read_text()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UsageError, match="No space left"):
        winners.store(device, {WINNER: {"more": 1}})
    assert path.read_text() == whole


def test_they_outlive_the_compiled_kernels(model, device, tmp_path, monkeypatch):
    monkeypatch.delenv("HEXOPT_TUNED_DIR")
    monkeypatch.setenv("HEXOPT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("HEXOPT_CACHE_MB", "1")
    winners.store(device, {WINNER: {}})
    for number in range(8):
        cache.write(cache.entry_name("kernel", str(number)), bytes(400_000))
    monkeypatch.setenv("HEXOPT_CACHE_MB", "0")
    assert winners.gpu_for(model, device).winners == (WINNER,)
