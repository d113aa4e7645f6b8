import subprocess
import sys

import onnx
import onnx_ir as ir
import pytest

import hexopt
from hexopt.passes import pipelines
from tests.harness import optimized, parse, random

MODEL = "g (float[N,8] x) => (float[N,8] y) { m = MatMul(x, w)  y = Softmax(m) }"


@pytest.fixture
def path(tmp_path):
    onnx.save(parse(MODEL, w=random(8, 8)), tmp_path / "in.onnx")
    return tmp_path / "in.onnx"


def test_a_path_a_proto_and_a_model_give_the_same_bytes_and_stay_as_they_were(path, tmp_path):
    proto, model = onnx.load(path), ir.load(path)
    for number, source in enumerate([path, proto, model]):
        result = hexopt.optimize(source, tmp_path / f"{number}.onnx")
        assert (result.nodes_before, result.fused, result.unfused) == (2, {"FusedMatMul": 1, "FusedReduce": 1}, {})
    assert len({(tmp_path / f"{number}.onnx").read_bytes() for number in range(3)}) == 1
    assert proto == onnx.load(path)
    assert [node.op_type for node in model.graph] == ["MatMul", "Softmax"]


@pytest.mark.parametrize("options", [{"target": "tpu"}, {"precision": "fp8"}, {"opset": 11}, {"opset": "23"}])
def test_a_bad_option_writes_nothing(path, tmp_path, options):
    with pytest.raises(hexopt.HexoptError, match=str(*options.values())):
        hexopt.optimize(path, tmp_path / "out.onnx", **options)
    assert list(tmp_path.iterdir()) == [path]


def test_a_failing_pass_leaves_the_input_alone_even_when_it_is_the_output(path, tmp_path, monkeypatch):
    before = path.read_bytes()
    monkeypatch.setattr(pipelines, "declare_shapes", None)
    with pytest.raises(TypeError):
        hexopt.optimize(path, path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_optimizing_needs_no_runtime_and_no_cuda(path, tmp_path):
    script = (
        "import sys, hexopt; hexopt.optimize(*sys.argv[1:]); "
        "assert not {'onnxruntime', 'cupy', 'hexopt.ep', 'hexopt.sim'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, path, tmp_path / "out.onnx"], check=True)
    assert (tmp_path / "out.onnx").exists()


def test_the_summary_says_what_a_higher_opset_would_give():
    model = parse(
        """g (float[N] x) => (float[N] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        d = Div(x, root)  e = Erf(d)  a = Add(e, one)  m = Mul(x, a)  y = Mul(m, half) }""",
        opset=13,
    )
    assert hexopt.optimize(model, target="onnx").notes == ("--opset 23 would turn longhand into 1 Gelu",)
    assert hexopt.optimize(model, target="onnx", opset=23).nodes_after == 1
    assert hexopt.optimize(parse(MODEL, 13, w=random(8, 8)), target="onnx").notes == ()


def test_neither_many_small_folds_nor_many_calls_swell_the_file():
    folds = " ".join(f"e{n} = Expand(c{n}, length)  x{n + 1} = Sub(e{n}, x{n})" for n in range(50))
    seeds = {f"c{n}": random(1, seed=n) for n in range(50)}
    folding = parse(f"g (float[1] x0) => (float[60] x50) <int64[1] length = {{60}}> {{ {folds} }}", **seeds)
    body = " ".join(f"v{n + 1} = Sin(v{n})" for n in range(20))
    calls = " ".join(f"x{n + 1} = local.Wave(x{n})" for n in range(40))
    calling = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["" : 18, "local" : 1]>
        g (float[N] x0) => (float[N] x40) {{ {calls} }}
        <domain: "local", opset_import: ["" : 18]> Wave (v0) => (v20) {{ {body} }}""")
    for model in (folding, calling):
        assert optimized(model, target="onnx").ByteSize() < model.ByteSize() + 1024
