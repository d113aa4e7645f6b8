"""The manual's examples run, on a small model, and its links lead somewhere."""

import dataclasses
import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

import hexopt
from hexopt.cli import main
from hexopt.graph.load import load
from hexopt.graph.save import save
from hexopt.verifier.drawing import drawn_runs
from models.synthetic import TINY

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    """A block is left out if a comment before it says why."""
    blocks = re.findall(r"(<!-- not run here: .+ -->\n)?```(sh|python)\n((?s:.*?))```", page.read_text())
    return [(kind, text) for excuse, kind, text in blocks if not excuse and (kind == "python" or commands(text))]


def commands(text):
    lines = (line.replace("--device cuda", f"--device {os.environ['HEXOPT_DEVICE']}") for line in text.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("hexopt ")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Those that the examples take for granted."""
    folder, model = tmp_path_factory.mktemp("files"), load(dataclasses.replace(TINY["minilm"], layers=1).build())
    np.savez(folder / "typical.npz", **next(drawn_runs(model, {})[0])[0].arrays)
    result = hexopt.optimize(model).model
    for name, each in (("model", model), ("in", model), ("fast", result), ("out", result)):
        save(each, folder / f"{name}.onnx")
    return folder


@pytest.mark.device
@pytest.mark.filterwarnings("ignore:Specified provider 'CUDAExecutionProvider'")
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples(page, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "folder"))
    feed = dict(np.load("typical.npz"))
    hexopt.register()
    names = {
        "hexopt": hexopt,
        "feed": feed,
        "session": ort.InferenceSession("out.onnx", None, ["HexoptExecutionProvider"]),
    }
    for kind, text in examples(page):
        if kind == "python":
            Path("my_rules.py").write_text(text)
            exec(text, names)
        else:
            assert [main(words) for words in commands(text)] == [0] * len(commands(text)), text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "x", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
