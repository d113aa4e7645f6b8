import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import onnx
import pytest

import hexopt
from models.synthetic import TINY
from tests.harness import parse, random

HOSTILE = "</td></table><script>document.title='ran'</script><img src=x onerror=alert(1)>\"'\x1b{{7*7}}"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def report_of(model, folder, **options):
    result = hexopt.optimize(model, report=folder / "report.html", **options)
    return result.model, Page((folder / "report.html").read_text())


def hostile():
    model = parse(
        "g (float[N,64,64] x) => (float[N] y) { p = MatMul(x, w)  q = MatMul(p, w)  s = Softmax(q)  y = Det(s) }",
        w=random(64, 64),
    )
    for number, node in enumerate(model.graph.node):
        node.name = f"{HOSTILE}{number}"
    return onnx.compose.add_prefix(model, HOSTILE, rename_nodes=False)


def test_the_page_shows_the_plan(tmp_path):
    model, page = report_of(TINY["minilm"].build(), tmp_path)
    plan = hexopt.plan(model, why=True, program=True)
    assert {each["class"] for each in page.all("circle")} >= {"FusedMatMul", "FusedAttention"}
    assert len(page.all("rect")) == len(plan.programs[0].buffers)
    assert all(kernel.source in page.text for kernel in plan.kernels)
    assert all(refusal.reason in page.text for refusal in plan.refusals)
    anchors = {f"#{attributes['id']}" for _, attributes in page.tags if "id" in attributes}
    assert {link["href"] for link in page.all("a")} <= anchors
    assert {f"#launch-{number}" for number in range(plan.launches)} <= anchors


@pytest.mark.parametrize("target", ["cuda", "onnx"])
def test_sizes_that_depend_on_data_need_no_inputs(tmp_path, target):
    model = parse("g (float[N,8] x) => (y) { r = Relu(x)  n = NonZero(r)  y = Cast<to=1>(n) }")
    assert report_of(model, tmp_path, target=target)[1].all("pre")


def test_the_report_never_replaces_the_model(tmp_path):
    with pytest.raises(hexopt.HexoptError, match="another name"):
        hexopt.optimize(hostile(), tmp_path / "m.onnx", report=tmp_path / "m.onnx")


def test_names_stay_text(tmp_path):
    page = report_of(hostile(), tmp_path)[1]
    assert not page.all("script") + page.all("img")
    assert HOSTILE.replace("\x1b", "\\x1b") in page.text


@pytest.mark.browser
def test_names_stay_text_in_a_browser(tmp_path):
    browser = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert browser, "this test needs Chromium on the PATH, or its path in CHROMIUM"
    report_of(hostile(), tmp_path)
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags = ["--headless", "--no-first-run", *(f"--disable-{each}" for each in quiet), f"--user-data-dir={tmp_path}/p"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = [browser, *flags, "--dump-dom", (tmp_path / "report.html").as_uri()]
    page = Page(subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout)
    assert not page.all("script") + page.all("img")
    assert HOSTILE.replace("\x1b", "\\x1b") in page.text
    assert "host" in {each["class"] for each in page.all("circle")}
    assert re.search(r"on the CPU: .*Det", page.text)
