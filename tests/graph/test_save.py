import errno
import itertools
import os
import shutil
import tracemalloc

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from hexopt.base.errors import ModelError
from hexopt.graph import save as saving
from hexopt.graph.load import load
from hexopt.graph.save import save, to_proto
from tests.graph.weighty import numbers, weighty, write

LAYOUTS = pytest.mark.parametrize("external", [False, True])


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def source(folder, external, name="in.onnx", seed=0):
    return write(folder / name, seed, data=f"{name}.data" if external else None)


def test_to_proto_equals_onnx_irs_serialization(tmp_path):
    expected = ir.to_proto(ir.from_proto(weighty()))
    del expected.graph.value_info[:]  # which only repeats the initializers' types
    assert to_proto(load(source(tmp_path, external=False))) == expected
    assert numbers(to_proto(load(source(tmp_path, external=True)))) == numbers(weighty())


@LAYOUTS
def test_round_trip_keeps_the_layout_and_repeats_exactly(tmp_path, external):
    path, out = source(tmp_path, external), tmp_path / "out"
    out.mkdir()
    save(load(path), out / "m.onnx")
    first = contents(out)
    assert set(first) == ({"m.onnx", "m.onnx.data"} if external else {"m.onnx"})
    onnx.checker.check_model(out / "m.onnx")
    assert numbers(onnx.load(out / "m.onnx")) == numbers(weighty())
    save(load(path), out / "m.onnx")
    assert contents(out) == first


def test_text_suffix_gives_text(tmp_path):
    save(load(source(tmp_path, external=True)), tmp_path / "out.textproto")
    assert numbers(onnx.load(tmp_path / "out.textproto")) == numbers(weighty())


def test_model_too_large_for_protobuf(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "_PROTOBUF_LIMIT", 4096)
    save(load(weighty()), tmp_path / "m.onnx")
    assert set(contents(tmp_path)) == {"m.onnx", "m.onnx.data"}
    assert numbers(tmp_path / "m.onnx") == numbers(weighty())
    with pytest.raises(ModelError, match="2 GiB"):
        to_proto(load(weighty()))


def test_weights_are_streamed(tmp_path):
    model = weighty()
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.ones((16384, 512), np.float32), "w"))
    onnx.save(model, tmp_path / "in.onnx")
    tracemalloc.start()
    save(load(tmp_path / "in.onnx"), tmp_path / "out.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "out.onnx").stat().st_size / 16
    assert onnx.load(tmp_path / "out.onnx").graph.initializer[0] == model.graph.initializer[0]


@LAYOUTS
def test_output_over_the_input(tmp_path, external):
    path = source(tmp_path, external)
    names, model = set(contents(tmp_path)), load(path)
    model.graph.initializers["w"].const_value = ir.tensor(np.ones((3, 512), np.float32))
    expected = numbers(model)
    save(model, path)
    assert numbers(path) == numbers(model) == expected
    assert set(contents(tmp_path)) == names


def test_the_inputs_data_file_is_never_replaced(tmp_path):
    shutil.copy(source(tmp_path, external=True, name="out.onnx"), tmp_path / "backup.onnx")
    model = load(tmp_path / "backup.onnx")
    model.graph.initializers["w"].const_value = ir.tensor(np.ones((3, 512), np.float32))
    save(model, tmp_path / "out.onnx")
    assert numbers(tmp_path / "out.onnx") == numbers(model)
    with pytest.raises(ModelError, match="holds the input's weights"):
        save(model, tmp_path / "out.onnx.data")
    assert numbers(tmp_path / "backup.onnx") == numbers(weighty())


@LAYOUTS
@pytest.mark.parametrize("older", [None, "out.onnx", "in.onnx"])
@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")], ids=repr)
def test_a_failure_at_any_step_changes_nothing(tmp_path, monkeypatch, external, older, step, error):
    model = load(source(tmp_path, external))
    if older == "out.onnx":
        source(tmp_path, external, older, seed=1)
    before, real = contents(tmp_path), getattr(os, step)
    for failing_call in itertools.count():

        def fail_once(*arguments, countdown=itertools.count(failing_call, -1)):  # noqa: B008
            if next(countdown) == 0:
                raise error
            real(*arguments)

        monkeypatch.setattr(os, step, fail_once)
        try:
            save(model, tmp_path / (older or "out.onnx"))
            break
        except (KeyboardInterrupt, ModelError):
            assert contents(tmp_path) == before
    assert failing_call > 0
    assert numbers(tmp_path / (older or "out.onnx")) == numbers(weighty())


def test_permissions_are_those_of_an_ordinary_write(tmp_path):
    (tmp_path / "plain").touch()
    save(load(weighty()), tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_mode == (tmp_path / "plain").stat().st_mode
    (tmp_path / "m.onnx").chmod(0o600)
    save(load(weighty()), tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("name", "message"), [("missing/m.onnx", "there is no folder"), (".", "not a regular file")])
def test_places_that_cannot_be_written(tmp_path, name, message):
    with pytest.raises(ModelError, match=f"cannot write .*{message}"):
        save(load(weighty()), tmp_path / name)
