import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from hexopt import sim
from hexopt.bisection import excerpts
from hexopt.ep import winners
from hexopt.ep.caching import stored
from hexopt.ep.device import open_device
from hexopt.ep.executable import Executable
from hexopt.kernels import candidates
from hexopt.kernels.maps.map import Map
from hexopt.kernels.products.matmul import Matmul
from hexopt.measuring import tuning
from hexopt.measuring.judging import difference
from hexopt.verifier.runner import RunError
from tests.harness import device_session, parse, random

pytestmark = pytest.mark.usefixtures("layers")


@pytest.fixture
def planted(monkeypatch):
    """Three candidates for any tiled product: one that is right but slow, one that is wrong, one that does nothing."""

    class Idle(Map):
        def write(self, writer):
            pass

    def offers(usual, target):
        if isinstance(usual, Matmul):
            stores = usual.epilogue.stores
            off = [
                type(s)(s.buffer, s.tensor.like(s.tensor.shape, lambda i, s=s: s.tensor.at(i) * 1.004)) for s in stores
            ]
            for name, each in (("slow", Map(stores)), ("wrong", Map(off)), ("idle", Idle(stores))):
                each.name = name
                yield each

    monkeypatch.setattr(candidates, "_OFFERS", [offers])
    monkeypatch.setattr(tuning, "NAMES", ("slow", "wrong", "idle"))


@pytest.fixture
def halves(tmp_path, monkeypatch):
    """On an H100, where wgmma takes far fewer instructions. Gives the kernels of a new session for so many rows."""
    monkeypatch.setenv("HEXOPT_SIM_GPU", "h100")
    text = "g (float16[rows,128] x) => (float16[rows,128] y) { y = MatMul(x, w) }"
    onnx.save(model := parse(text, w=random(128, 128, dtype=np.float16)), tmp_path / "halves.onnx")

    def kernels(*sizes):
        session = device_session(model)
        with sim.recording() as launches:
            for rows in sizes:
                session.run(None, {"x": random(rows, 128, dtype=np.float16)})
        return [each.kernel.partition("_")[0] for each in launches]

    return kernels


TUNE_HALVES = "tune halves.onnx --device sim --dim rows=200 --candidates wgmma_128x128 --json"


def test_with_no_gpu_it_fails_in_one_line(hexopt, tmp_path):
    (line,) = hexopt("tune layers.onnx", status=2).splitlines()
    assert line.startswith("hexopt: error: tuning needs a GPU")
    assert not (tmp_path / "tuned").exists()


def test_sessions_take_a_winner_within_its_class_and_stored_programs_notice(hexopt, halves, monkeypatch):
    monkeypatch.setattr(stored, "is_enabled", True)
    assert halves(200) == ["matmul"]
    found = hexopt(TUNE_HALVES)
    assert found["nodes"][0]["winner"]["schedule"] == "wgmma_128x128"
    assert found["tuned"]["instructions"] < found["untuned"]["instructions"]
    assert found["tuned"]["seconds"] is None
    assert "seconds" not in Path(found["stored_in"]).read_text()
    assert halves(129, 128, 256, 257) == ["wgmma", "matmul", "wgmma", "matmul"]

    # Winners for another model's kernels cost this one no lowering, and another GPU has none.
    winners.store(open_device("sim"), {winners.Winner("0" * 32, "tf32", (), (), ("wgmma_128x128",)): {}})
    with monkeypatch.context() as patch:
        patch.setattr(Executable, "specialize", None)
        assert halves(200) == ["wgmma"]
    monkeypatch.setenv("HEXOPT_SIM_GPU", "a100")
    assert not winners.path_for(open_device("sim")).exists()


def test_wrong_candidates_are_rejected_however_fast(hexopt, planted, card):
    found = hexopt("tune layers.onnx --dim rows=40 --json")
    assert sum(node["count"] for node in found["nodes"]) == 2
    for node in found["nodes"]:
        slow, wrong, idle = node["candidates"]
        assert (slow["rejection"], node["usual"]["rejection"], node["winner"]) == (None, None, None)
        assert slow["seconds"] > node["usual"]["seconds"]
        assert "relative error" in wrong["rejection"]
        assert "became nan" in idle["rejection"]
    entries = [
        each for listed in json.loads(Path(found["stored_in"]).read_text())["kernels"].values() for each in listed
    ]
    assert [each["schedules"] for each in entries] == [[]] * len(found["nodes"])


def test_nothing_is_stored_if_the_whole_model_is_wrong_or_slower(hexopt, planted, monkeypatch):
    monkeypatch.setattr("hexopt.measuring.contest.difference", lambda *_: None)
    command = "tune layers.onnx --dim rows=40 --device sim --candidates"
    with monkeypatch.context() as patch:
        patch.setattr("hexopt.measuring.workload.BOUNDS", {"tf32": 1e-9, "fp32": 1e-9})
        patch.setattr("hexopt.measuring.workload.Sensitivity.run", lambda *_: {})
        assert "the tuned model is wrong" in hexopt(f"{command} idle", status=1)
    readings = iter([1, 100])
    monkeypatch.setattr(tuning, "Stopwatch", lambda _: lambda run: next(readings))
    monkeypatch.setattr(tuning._Tuner, "nodes", _everything_wins(tuning._Tuner.nodes))
    assert "got slower" in hexopt(f"{command} slow")
    assert not winners.path_for(open_device("sim")).exists()


def _everything_wins(nodes):
    return lambda *arguments: ((key, tuning.replace(n, winner=n.candidates[0])) for key, n in nodes(*arguments))


def test_the_usual_schedule_is_the_one_that_a_session_runs(hexopt):
    """This product is split anywhere but in the first launch of a run."""
    model = parse("g (float[16,3072] x) => (float[16,32] y) { y = MatMul(x, w) }", w=random(3072, 32))
    onnx.save(model, "deep.onnx")
    with sim.recording() as launches:
        device_session(model).run(None, {"x": random(16, 3072)})
    (node,) = hexopt("tune deep.onnx --device sim --candidates matmul_16x16_split --json")["nodes"]
    assert [node["usual"]["schedule"]] == [each.kernel for each in launches] == ["matmul_16x16"]
    assert [each["rejection"] for each in node["candidates"]] == [None]


def test_bfloat16_operands_and_a_time_limit(hexopt, planted):
    found = hexopt("tune layers.onnx --dim rows=40 --device sim --precision bf16 --candidates slow --seconds 0 --json")
    ((slow,),) = (node["candidates"] for node in found["nodes"])
    assert (slow["rejection"], found["nodes"][0]["usual"]["rejection"]) == (None, None)
    assert any("time ran out" in note for note in found["notes"])


def test_operands_that_cannot_be_recorded_leave_notes(hexopt, planted, monkeypatch, tmp_path):
    def refuse(*_):
        raise RunError("planted")

    monkeypatch.setattr(excerpts, "tensors_of", refuse)
    # Neither product reads an input of the model, which needs no recording.
    text = "g (float[40,64] x) => (float[40,32] y) { a = Softmax(x)  b = MatMul(a, v)  c = Tanh(b)  y = MatMul(c, w) }"
    onnx.save(parse(text, v=random(64, 64), w=random(64, 32)), tmp_path / "inner.onnx")
    found = hexopt("tune inner.onnx --device sim --json")
    assert found["nodes"] == []
    assert [note.partition(" was not tuned: ")[2] for note in found["notes"]] == ["planted", "it cannot run by itself"]


def test_one_wrong_element_in_a_million_is_a_difference():
    want = random(1 << 20)
    usual = want + 3e-4 * random(1 << 20, seed=1)
    other = want + 3e-4 * random(1 << 20, seed=2)
    assert difference({"y": want}, {"y": usual}, {"y": other}, "tf32") is None
    other[7] += 0.1
    assert "an element is off" in difference({"y": want}, {"y": usual}, {"y": other}, "tf32")
    levels = np.arange(8, dtype=np.int8)
    assert "1 of 8 integers" in difference({"y": levels}, {"y": levels}, {"y": levels.clip(1)}, "tf32")


def test_an_unknown_candidate_is_refused(hexopt):
    assert "no candidate matches 'x*'" in hexopt("tune layers.onnx --candidates x*", status=2)


def test_an_attention_is_tuned_among_its_tiles_and_wgmma(hexopt, tmp_path, monkeypatch):
    monkeypatch.setenv("HEXOPT_SIM_GPU", "h100")
    heads = "float16[1,2,64,64]"
    model = parse(f"g ({heads} q, {heads} k, {heads} v) => ({heads} y) {{ y = Attention(q, k, v) }}")
    onnx.save(model, tmp_path / "attention.onnx")
    found = hexopt("tune attention.onnx --device sim --candidates *attention_64x64 --json")
    (node,) = found["nodes"]
    assert "ORT_DISABLE_ALL" in found["notes"][-1]
    tried = {each["schedule"]: each["rejection"] for each in node["candidates"]}
    assert tried == {"attention_64x64": None, "wgmma_attention_64x64": None}
    # The session sees the attributes that ONNX Runtime has filled in, which the file leaves out.
    with sim.recording() as launches:
        device_session(model).run(None, dict.fromkeys("qkv", random(1, 2, 64, 64, dtype=np.float16)))
    assert [each.kernel for each in launches] == ["wgmma_attention_64x64"]
