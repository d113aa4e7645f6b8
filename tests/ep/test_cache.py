"""What is kept on disk saves time, and never changes a result."""

import io
import os
import pickle
import sys
import threading
from collections import Counter

import numpy as np
import onnxruntime as ort
import pytest

from hexopt.base.errors import UsageError
from hexopt.ep import compiling, nvrtc
from hexopt.ep.caching import cache, fingerprints, stored
from hexopt.ep.executable import Executable
from hexopt.passes import pipelines
from tests.harness import assert_close, device_session, parse, random

NAME = cache.entry_name("test", "a")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, stored_results):
    monkeypatch.setenv("HEXOPT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(stored, "is_enabled", True)
    return tmp_path / cache.LAYOUT


@pytest.fixture
def work(monkeypatch):
    """Counts the slow steps."""
    done = Counter()

    def count(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: done.update([name]) or original(*a, **k))

    count(pipelines, "run")
    count(Executable, "specialize")
    return done


def check(n=4, *, seed=0, scale=2.0, **options):
    """The pipeline folds `scale` into `w`, and leaves `b` as it is."""
    w, b, x = random(2048, seed=seed), random(2048, seed=seed + 9), random(n, 2048)
    text = f"g (float[n,2048] x) => (y) <float s = {{{scale}}}> {{ v = Mul(w, s)  t = Mul(x, v)  y = Add(t, b) }}"
    session = device_session(parse(text, w=w, b=b), unoptimized(), **options)
    assert_close(session.run(None, {"x": x}), [x * (w * np.float32(scale)) + b])


def unoptimized():
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


@pytest.mark.device
def test_a_warm_session_neither_optimizes_nor_lowers_even_for_another_size(work):
    check(4)
    check(6)
    assert work == {"run": 1, "specialize": 1}


@pytest.mark.device
@pytest.mark.parametrize("change", [{"seed": 1}, {"scale": 3.0}, {"precision": "fp32"}], ids=str)
def test_another_weight_constant_or_option_is_another_entry(work, change):
    check()
    check(**change)
    assert work["run"] == 2


@pytest.mark.device
def test_entries_of_other_code_are_not_read(work, monkeypatch):
    check()
    monkeypatch.setattr(fingerprints, "CODE", "the next release")
    check()
    assert work == {"run": 2, "specialize": 2}


@pytest.mark.device
@pytest.mark.parametrize("kind", ["verdict", "weight", "variants", "variant"])
def test_a_session_rebuilds_a_damaged_entry(folder, work, kind):
    check()
    (path,) = folder.glob(f"{kind}-*")
    path.write_bytes(path.read_bytes()[:-8] + b"damaged!")
    check()
    check()
    assert work.total() == 3


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.with_name(cache.entry_name("test", "b")).replace(path),
        lambda path: path.chmod(0o666),
    ],
    ids=["empty", "short", "another entry", "writable by others"],
)
def test_a_spoilt_entry_is_made_again(folder, spoil):
    cache.write(NAME, b"old")
    cache.write(cache.entry_name("test", "b"), b"other")
    spoil(folder / NAME)
    assert cache.cached(NAME, lambda: b"new") == cache.read(NAME) == b"new"


@pytest.mark.parametrize("content", [pickle.dumps(print), pickle.dumps(Counter()), b"\x80\x05K\x01K\x02R.", b"?"])
def test_an_entry_holds_only_plain_data(content):
    cache.write(NAME, content)
    assert stored.read(NAME) is None


def test_the_least_recently_used_entries_go_and_no_other_files(folder, monkeypatch):
    monkeypatch.setenv("HEXOPT_CACHE_MB", "1")
    cache.write(NAME, b"in use")
    (folder / "notes.txt").write_text("mine")
    for number in range(30):
        cache.write(name := cache.entry_name("test", str(number)), bytes(100_000))
        os.utime(folder / name, (number, number))
        assert cache.read(NAME)
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 2**20
    assert cache.read(name)
    assert (folder / "notes.txt").exists()


def test_no_cache_and_one_that_cannot_be_written(folder, monkeypatch):
    folder.write_text("a file")
    assert cache.cached(NAME, lambda: b"made") == b"made"
    folder.unlink()
    monkeypatch.setenv("HEXOPT_CACHE_MB", "0")
    cache.write(NAME, b"made")
    assert not folder.exists()
    monkeypatch.setenv("HEXOPT_CACHE_MB", "much")
    with pytest.raises(UsageError, match="HEXOPT_CACHE_MB"):
        cache.read(NAME)


class Terminal(io.StringIO):
    """As in IDLE, it has no file."""

    def isatty(self):
        return True


def test_kernels_compile_side_by_side_with_progress_and_once_for_each_compiler(monkeypatch):
    both, compiled = threading.Barrier(2, timeout=30), []

    def compile_source(source, architecture, name):
        both.wait()
        compiled.append(name)
        return nvrtc.Compiled(source + architecture, b"", "")

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(nvrtc, "compile_source", compile_source)
    monkeypatch.setattr(sys, "stderr", Terminal())
    kernels = [("one ", "a"), ("two ", "b")]
    for architecture in ("sm_80", "sm_80", "sm_90"):
        assert compiling.images_of(kernels, architecture) == [
            f"{each} {architecture}".encode() for each in ("one", "two")
        ]
    monkeypatch.setattr(nvrtc, "compiler_version", lambda: "the next")
    compiling.images_of(kernels, "sm_80")
    assert len(compiled) == 6
    assert sys.stderr.getvalue().count("compiling kernels, 2 of 2") == 3
