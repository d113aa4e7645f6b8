import json

import onnx
import pytest

from hexopt import cli
from tests.harness import op_types, parse


@pytest.fixture
def optimize(tmp_path, capsys):
    model = parse('g (float["a=b",M] "x=1") => (float[?,?] y) { i = Identity("x=1")  y = Neg(i) }')
    onnx.save(model, tmp_path / "in.onnx")

    def run(*options):
        try:
            status = cli.main(
                ["optimize", str(tmp_path / "in.onnx"), str(tmp_path / "out.onnx"), "--target=onnx", *options]
            )
        except SystemExit as exit_:
            status = exit_.code
        return status, "".join(capsys.readouterr()), onnx.load(tmp_path / "out.onnx") if status == 0 else None

    return run


def test_passes_lists_each_name_with_a_line(capsys):
    assert cli.main(["passes", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert {"fold_constants", "merge_transposes", "fuse"} <= set(listed)
    assert all(line.endswith(".") for line in listed.values())
    assert cli.main(["passes"]) == 0
    text = capsys.readouterr().out
    assert all(name in text for name in listed)


def test_skip_and_explain(optimize):
    assert op_types(optimize()[2]) == ["Neg"]
    _, printed, model = optimize("--skip", "drop_identity", "--explain", "drop_identity")
    assert op_types(model) == ["Identity", "Neg"]
    assert "drop_identity is off: it is skipped" in printed


@pytest.mark.parametrize("options", [["--dim", "a=b=2", "--dim", "M=5"], ["--input-shape", "x=1=2, 5"]])
def test_sizes_can_be_fixed_whatever_the_names_hold(optimize, options):
    assert [each.dim_value for each in optimize(*options)[2].graph.output[0].type.tensor_type.shape.dim] == [2, 5]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--skip", "drop_idenity"], "did you mean 'drop_identity'"),
        (["--explain", "merge_transpose"], "did you mean 'merge_transposes'"),
        (["--gpu", "h1000"], "did you mean 'h100'"),
        (["--rules", "absent.py"], "does not exist"),
        (["--dim", "M"], "then a whole number"),
        (["--dim", "M=1", "--dim", "M=2"], "both 1 and 2"),
        (["--input-shape", "x=1=2x5"], "with commas"),
    ],
)
def test_a_bad_option_says_what_to_do(optimize, options, complaint):
    status, printed, _ = optimize(*options)
    assert status == 2
    assert complaint in printed
