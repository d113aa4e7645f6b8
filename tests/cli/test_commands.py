import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from hexopt.cli import main
from hexopt.graph.save import save
from models.synthetic import TINY
from tests.graph.weighty import write


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(TINY["minilm"].build(), "in.onnx")
    return tmp_path


def test_optimize_then_verify(hexopt):
    summary = hexopt("optimize in.onnx out.onnx")
    assert summary.startswith("Wrote out.onnx in")
    assert "FusedMatMul" in summary
    assert "out.onnx agrees with in.onnx" in hexopt("verify in.onnx out.onnx")


def test_the_table_of_before_and_after(hexopt):
    facts = hexopt("optimize in.onnx out.onnx --json")
    rows = [line.split() for line in hexopt("optimize in.onnx out.onnx").splitlines()]
    assert ["nodes", str(facts["nodes_before"]), str(facts["nodes_after"])] in rows
    assert ["MatMul", str(facts["operators_before"]["MatMul"]), "0"] in rows
    assert ["launches", str(facts["launches_before"]), str(facts["launches_after"])] in rows
    assert facts["launches_after"] == hexopt("plan out.onnx --json")["launches"] < facts["launches_before"]
    assert facts["dram_bytes_after"] < facts["dram_bytes_before"]
    assert sum(facts["operators_after"].values()) == facts["nodes_after"]


def test_dumps_are_whole_models(hexopt, folder):
    dumps = hexopt("optimize in.onnx out.onnx --dump-after prepare --dump-after fold_constants --json")["dumps"]
    assert dumps == ["out.after-prepare.onnx", "out.after-fold_constants.onnx"]
    first, second = (onnx.load(file).graph for file in dumps)
    assert len(second.node) < len(first.node)
    assert not any(node.domain for node in second.node)
    assert "agrees" in hexopt(f"verify in.onnx {dumps[1]}")
    assert "fuse does not run" in hexopt("optimize in.onnx out.onnx --dump-after fuse --target onnx")


def test_progress_shows_only_on_a_terminal(pytestconfig, folder):
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "hexopt", "optimize", folder / "in.onnx", folder / "out.onnx", "--json"]
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # which is how a terminal says that its other end has closed
            while piece := os.read(ours, 4096):
                shown += piece
        assert json.load(process.stdout)["nodes_after"]
    os.close(ours)
    assert b"fold_constants" in shown
    assert b"\x1b" not in shown
    assert b"\n" not in shown


def test_json(hexopt, folder):
    summary = hexopt("optimize in.onnx out.onnx --target onnx --opset 20 --json")
    assert summary["nodes_after"] < summary["nodes_before"]
    assert (summary["fused"], summary["opset"]) == ({}, 20)
    assert summary["bytes_after"] == (folder / "out.onnx").stat().st_size
    hexopt("optimize in.onnx out.onnx")
    found = hexopt("verify in.onnx out.onnx --device sim --json")
    assert found["ok"] is True
    assert 0 < found["relative_error"] < found["bound"]
    assert found["launches"] > 0


def test_plan(hexopt):
    hexopt("optimize in.onnx in.onnx")
    report = hexopt("plan in.onnx --dim batch=2 --json")
    assert {"dram_bytes", "pool_bytes", "peak_live_bytes", "transfers", "host_nodes"} < set(report)
    assert report["launches"] == len(report["kernels"]) < report["unfused"]["launches"]
    assert "source" not in report["kernels"][0]
    table, summary = hexopt("plan in.onnx --dim batch=2").split("\n\n")
    assert len(table.splitlines()) == 1 + report["launches"]
    assert "modelled time" in summary
    assert "assumed sequence=32" in summary
    node = report["kernels"][1]["node"]
    refusals = hexopt(f"plan in.onnx --why {node} --json")["refusals"]
    assert refusals
    assert all(node in (each["producer"], each["consumer"]) for each in refusals)
    assert f" {report['kernels'][1]['schedule']}(" in hexopt("plan in.onnx --dim batch=2 --source 1")
    (program,) = hexopt("plan in.onnx --dim batch=2 --program --json")["programs"]
    assert (len(program["launches"]), program["pool_bytes"]) == (report["launches"], report["pool_bytes"])
    listed = hexopt("plan in.onnx --dim batch=2 --program")
    assert all(line in listed for line in program["shape_program"])
    assert all(buffer["name"] in listed for buffer in program["buffers"])


def test_sizes_count_external_data(hexopt, folder):
    write(folder / "m.onnx", data="m.data")
    size = sum((folder / name).stat().st_size for name in ("m.onnx", "m.data"))
    assert hexopt("optimize m.onnx m.onnx --json")["bytes_before"] == size


def test_a_difference_is_status_1(hexopt):
    write("a.onnx", seed=0)
    write("b.onnx", seed=1)
    np.savez("feed.npz", x=np.ones((1, 512), np.float32), flag=True)
    assert "feed.npz: output 'y': relative error" in hexopt("verify a.onnx b.onnx --inputs feed.npz", status=1)
    assert hexopt("verify a.onnx b.onnx --json", status=1)["ok"] is False


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("optimize missing.onnx out.onnx", "missing.onnx: no such file"),
        ("optimize in.onnx missing/out.onnx", "cannot write missing/out.onnx"),
        ("optimize in.onnx missing/out.onnx --report page.html", "there is no folder missing"),
        ("optimize in.onnx . --dump-after prepare", "not a regular file"),
        ("bisect in.onnx missing/out.onnx", "there is no folder missing"),
        ("optimize in.onnx out.onnx --target onnx --opset 9", "opset"),
        ("optimize in.onnx out.onnx --dump-after fuze", "did you mean 'fuse'"),
        ("optimize in.onnx out.onnx --device sim", "--verify"),
        ("bisect in.onnx in.onnx", "would replace an input"),
        ("plan missing.onnx", "missing.onnx: no such file"),
        ("plan in.onnx --source 1000", "there is no kernel 1000"),
        ("plan in.onnx --inputs in.onnx", "not an .npz file"),
        ("verify in.onnx in.onnx --device gpu", "unknown device"),
        ("verify in.onnx in.onnx --inputs missing.npz", "missing.npz"),
    ],
)
def test_bad_input_is_one_line_and_status_2(hexopt, folder, command, cause):
    (line,) = hexopt(command, status=2).splitlines()
    assert line.startswith("hexopt: error: ")
    assert cause in line
    assert [file.name for file in folder.iterdir()] == ["in.onnx"]


@pytest.mark.parametrize("command", ["optimize in.onnx out.onnx", "plan in.onnx", "verify in.onnx in.onnx"])
def test_a_newer_format_is_refused_by_every_command(hexopt, command):
    model = onnx.load("in.onnx")
    model.opset_import.add(domain="ai.hexopt", version=2)
    onnx.save(model, "in.onnx")
    assert re.search(r"in.onnx: .* newer than this hexopt; upgrade it$", hexopt(command, status=2))


def test_inputs_that_no_memory_holds(hexopt):
    Path("huge.onnxtxt").write_text(
        '<ir_version: 9, opset_import: ["": 18]> g (float[99999999,99999999] x) => (y) {y = Neg(x)}'
    )
    assert "out of memory" in hexopt("verify huge.onnxtxt huge.onnxtxt", status=2)


def test_a_full_or_an_ascii_standard_output(hexopt, capfd):
    with open("/dev/full", "w") as full, contextlib.redirect_stdout(full):
        assert main(["passes"]) == 2
    assert "No space left" in capfd.readouterr().err
    with open("plan.txt", "w", encoding="ascii") as narrow, contextlib.redirect_stdout(narrow):
        assert main(["plan", "in.onnx"]) == 0
    assert "\\xd7" in Path("plan.txt").read_text()


def test_names_cannot_drive_the_terminal(hexopt):
    model = onnx.load("in.onnx")
    model.graph.node[-1].op_type = "\x1b[2J"
    onnx.save(model, "in.onnx")
    assert "\\x1b[2J" in hexopt("verify in.onnx in.onnx", status=2)


def test_a_reader_that_leaves_gets_no_traceback(pytestconfig):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "hexopt", "passes"]
    ended = subprocess.run(command, cwd=pytestconfig.rootpath, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (141, b"")


def test_help_imports_nothing_heavy(pytestconfig):
    command = [sys.executable, "-X", "importtime", "-m", "hexopt", "optimize", "--help"]
    shown = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=True)
    assert "--precision" in shown.stdout
    assert "numpy" not in shown.stderr
