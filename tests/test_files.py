"""Models as people really have them."""

import errno
import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import hexopt
from hexopt.cli import main
from hexopt.graph import save as saving
from models.synthetic import TINY
from tests.graph.weighty import write
from tests.harness import parse, random

BOTH_TARGETS = pytest.mark.parametrize("target", ["cuda", "onnx"])


def layers(opset=18):
    return parse(
        "g (float[N,S,8] x) => (float[N,S,8] y) { p = MatMul(x, w) a = Add(p, b) r = Relu(a) y = Softmax<axis=2>(r) }",
        opset=opset,
        w=random(8, 8),
        b=random(8),
    )


@BOTH_TARGETS
@pytest.mark.parametrize("opset", [7, 9, 12, 13, 22, 26])
def test_every_era_of_opsets(opset, target):
    assert hexopt.optimize(layers(opset), target=target, verify=True).opset >= opset


def test_the_newest_opset_even_if_no_runtime_has_it():
    newest = onnx.defs.onnx_opset_version()
    result = hexopt.optimize(layers(newest))
    assert (result.opset, result.unfused) == (newest, {})


@BOTH_TARGETS
@pytest.mark.parametrize(("batch", "length"), [("batch-size", "seq len / 2"), (-1, -1), ("1", "a+b"), ("長さ", "?")])
def test_odd_dimensions_and_stale_shapes(target, batch, length):
    model = layers()
    for value in (*model.graph.input, *model.graph.output):
        for dimension, size in zip(value.type.tensor_type.shape.dim, (batch, length), strict=False):
            setattr(dimension, "dim_value" if isinstance(size, int) else "dim_param", size)
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT, [1, 1, 8]))
    model.graph.node.reverse()
    assert hexopt.verify(layers(), hexopt.optimize(model, target=target).model).differences == ()


def test_spaces_accents_and_a_data_file_for_each_tensor(tmp_path):
    (folder := tmp_path / "mes modèles").mkdir()
    source = folder / "réseau 1.onnx"
    onnx.save(layers(), source, save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)
    assert len(list(folder.iterdir())) == 3
    assert main(["optimize", str(source), str(source), "--verify"]) == 0
    assert hexopt.verify(layers(), source).ok


@BOTH_TARGETS
@pytest.mark.parametrize("name", TINY)
def test_optimizing_twice_changes_nothing_more(tmp_path, name, target):
    once, twice = tmp_path / "once.onnx", tmp_path / "twice.onnx"
    hexopt.optimize(TINY[name].build(), once, target=target, opset=23)
    hexopt.optimize(once, twice, target=target)
    assert twice.read_bytes() == once.read_bytes()


def test_a_tie_in_fusion_is_not_broken_afresh():
    once = hexopt.optimize(
        onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 18]>
        g (float[1,2,2,2] x, float[2,3] z)
        => (float[1,2,2,2] c, float[1,2,2,2] n, float[2,3] m, float[2,3] a, float[4,3] j)
        <float[2,2,1,1] w = {1,2,3,4}, float[3,3] u = {1,2,3,4,5,6,7,8,0}, float[3] b = {1,2,3}> {
            c = Conv(x, w)  n = Tanh(c)  m = MatMul(z, u)  a = Add(m, b)  e = Exp(z)  j = Concat<axis=0>(z, e)
        }""")
    ).model
    assert saving.to_proto(hexopt.optimize(once).model) == saving.to_proto(once)


def test_equal_constants_that_the_optimizer_makes_are_merged_at_once():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 18]>
        g (float[600] x, float[600] z) => (float[600] a, float[600] b) {
            p = Concat<axis=0>(w0, w1)  q = Concat<axis=0>(w2, w3)  a = Pow(x, p)  b = Pow(z, q)
        }""")
    parts = [*np.split(weight := np.arange(600, dtype=np.float32), [200]), *np.split(weight, [400])]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(part, f"w{n}") for n, part in enumerate(parts))
    assert len(hexopt.optimize(model, target="onnx").model.graph.initializers) == 1


@pytest.mark.parametrize("step", ["assign_layouts", "pack_weights", "fuse"])
def test_a_step_that_was_skipped_is_made_up_for(step):
    once = hexopt.optimize(TINY["resnet50"].build(), skip=step).model
    assert hexopt.optimize(once).fired[step]


@pytest.mark.parametrize(
    "options", [{"precision": "fp32"}, {"precision": "fp16"}, {"weights": "int8"}, {"opset": 24}, {"dim": {"batch": 2}}]
)
def test_other_options_do_change_an_optimized_model(options):
    once = hexopt.optimize(TINY["minilm"].build()).model
    assert saving.to_proto(hexopt.optimize(once, **options).model) != saving.to_proto(once)


def test_another_process_gives_the_same_bytes(tmp_path, pytestconfig):
    saving.save(TINY["llama"].build(), tmp_path / "in.onnx")
    hexopt.optimize(tmp_path / "in.onnx", tmp_path / "here.onnx", precision="fp16")
    command = [
        sys.executable,
        "-m",
        "hexopt",
        "optimize",
        tmp_path / "in.onnx",
        tmp_path / "there.onnx",
        "--precision=fp16",
    ]
    subprocess.run(command, cwd=pytestconfig.rootpath, env=os.environ | {"PYTHONHASHSEED": "7"}, check=True)
    assert (tmp_path / "here.onnx").read_bytes() == (tmp_path / "there.onnx").read_bytes()


@BOTH_TARGETS
@pytest.mark.parametrize("name", ["minilm", "resnet50"])
def test_a_model_that_onnx_runtime_has_optimized(tmp_path, name, target):
    saving.save(TINY[name].build(), tmp_path / "in.onnx")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.register_custom_ops_library(hexopt.library_path())  # which the saved model then imports
    options.optimized_model_filepath = str(tmp_path / "contrib.onnx")
    ort.InferenceSession(tmp_path / "in.onnx", options, ["CPUExecutionProvider"])
    assert "com.microsoft" in {node.domain for node in onnx.load(tmp_path / "contrib.onnx").graph.node}
    result = hexopt.optimize(tmp_path / "contrib.onnx", target=target)
    assert hexopt.verify(tmp_path / "in.onnx", result.model).differences == ()


def test_a_full_disk(tmp_path, monkeypatch, capsys):
    room = [None, None]  # for the report and the dump

    def full(descriptor):
        if not room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        room.pop()

    onnx.save(layers(), tmp_path / "in.onnx")
    monkeypatch.setattr(os, "fsync", full)
    monkeypatch.chdir(tmp_path)
    assert main(["optimize", "in.onnx", "out.onnx", "--report", "page.html", "--dump-after", "prepare"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "No space left on device; free some space" in line
    assert os.listdir(tmp_path) == ["in.onnx"]


def test_ctrl_c_leaves_the_old_output_and_its_weights(tmp_path, pytestconfig):
    write(tmp_path / "in.onnx", data="in.data", seed=0)
    write(tmp_path / "out.onnx", data="out.onnx.data", seed=1)
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    script = (
        "import os, signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "from hexopt.cli import main; "
        "os.fsync = lambda file: signal.raise_signal(signal.SIGINT); sys.exit(main(sys.argv[1:]))"
    )
    command = [sys.executable, "-c", script, "optimize", tmp_path / "in.onnx", tmp_path / "out.onnx"]
    ended = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stderr) == (130, "hexopt: interrupted\n")
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before
