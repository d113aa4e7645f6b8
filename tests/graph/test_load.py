import random
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper, numpy_helper

from hexopt.base.errors import ModelError
from hexopt.graph.load import load
from hexopt.graph.mapped import MappedTensor
from hexopt.graph.save import to_proto
from tests.graph.weighty import numbers, tensors, weighty, write


def parse(graph, header='<ir_version: 9, opset_import: ["" : 18]>'):
    return onnx.parser.parse_model(header + graph)


def holding(tensor):
    model = parse("g () => (y) { y = Identity(w) }")
    model.graph.initializer.append(tensor)
    return model


def assert_refused(source, message):
    with pytest.raises(ModelError, match=message) as caught:
        load(source)
    assert "\n" not in str(caught.value)
    assert str(caught.value).startswith(str(source) if isinstance(source, Path) else "the model")


@pytest.mark.parametrize("data", [None, "weights.bin"])
def test_weights_are_views_of_the_file(tmp_path, data):
    path = write(tmp_path / "à b.onnx", data=data)
    weights = [tensor for tensor in tensors(load(path)) if tensor.size > 1]
    assert [type(tensor) for tensor in weights] == [MappedTensor] * 4
    for tensor in weights:
        assert not tensor.numpy().flags.writeable
        assert np.shares_memory(tensor.numpy(), tensor.numpy())
    assert numbers(path) == numbers(weighty())


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.bool_, ml_dtypes.bfloat16, ml_dtypes.int4])
def test_every_way_to_store_numbers(tmp_path, dtype, raw):
    array = (np.arange(3 * 1001) % 7).astype(dtype).reshape(3, 1001)
    typed = helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, array)
    onnx.save(holding(numpy_helper.from_array(array, "w") if raw else typed), tmp_path / "m.onnx")
    model = load(tmp_path / "m.onnx")
    for read in (tensors(model)[0].numpy(), numpy_helper.to_array(to_proto(model).graph.initializer[0])):
        assert read.dtype == array.dtype
        assert np.array_equal(read, array)


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("suffix", ["onnxtxt", "textproto", "json"])
def test_text_formats(tmp_path, suffix):
    onnx.save(parse("g (float[2] x) => (y) <float[2] w = {1, 2}> { y = Add(x, w) }"), tmp_path / f"m.{suffix}")
    assert numbers(tmp_path / f"m.{suffix}") == [[1, 2]]
    (tmp_path / f"m.{suffix}").write_text("two\nlines")
    assert_refused(tmp_path / f"m.{suffix}", "format")


@pytest.mark.parametrize(("convert", "serialize"), [(lambda proto: proto, str), (ir.from_proto, ir.to_proto)])
def test_the_callers_object_is_left_alone(convert, serialize):
    source = convert(weighty())
    before = serialize(source)
    model = load(source)
    for value in list(model.graph.initializers.values()):
        value.name += "_renamed"
    model.graph[1].op_type = "Max"
    to_proto(model)
    if isinstance(source, ir.Model):
        assert [value.const_value.name for value in source.graph.initializers.values()] == ["w", "small"]
    assert serialize(source) == before


def test_objects_with_external_data(tmp_path):
    path = write(tmp_path / "m.onnx", data="m.data")
    assert_refused(onnx.load(path, load_external_data=False), "pass the model's path")
    ir.save(ir.from_proto(weighty()), tmp_path / "n.onnx", external_data="n.data")
    assert numbers(ir.load(tmp_path / "n.onnx")) == numbers(weighty())


@pytest.mark.parametrize("convert", [lambda proto: proto, ir.from_proto])
def test_nodes_are_sorted(convert):
    model = load(convert(parse("g (float x) => (y) { y = Neg(t) t = Abs(x) }")))
    assert [node.op_type for node in model.graph] == ["Abs", "Neg"]


@pytest.mark.parametrize(("version", "inputs"), [(3, ["x"]), (4, ["x", "w"])])
def test_weights_listed_as_inputs(version, inputs):
    header = f'<ir_version: {version}, opset_import: ["" : 7]>'
    model = load(parse("g (float x, float w = {2}) => (y) { y = Add(x, w) }", header))
    assert [value.name for value in model.graph.inputs] == inputs
    assert (model.ir_version, list(model.graph.initializers)) == (4, ["w"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"hello, world\n", "not an ONNX model"),
        (weighty().SerializeToString()[:3000], "truncated"),
        (weighty().SerializeToString()[:2], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "web page"),
        (b"\n\n\n<!DOCTYPE html>", "web page"),
        (b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch"),
        (b"PK\x03\x04", "PyTorch"),
        (b"\x14\0\0\0ORTM", r"\.ort"),
        (b'\x02\0\0\0\0\0\0\0{"a": 1}', "safetensors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_no_model(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    assert_refused(tmp_path / "m.onnx", message)


def test_a_git_lfs_pointer_in_place_of_the_weights_or_of_a_text(tmp_path):
    write(tmp_path / "m.onnx", data="m.data")
    for name in ("m.data", "m.onnxtxt"):
        (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\n")
    assert_refused(tmp_path / "m.onnx", "'m.data' is a Git LFS pointer")
    assert_refused(tmp_path / "m.onnxtxt", "is a Git LFS pointer")


@pytest.mark.parametrize("name", ["m.onnxtxt", "m.textproto", "m.json"])
def test_text_as_windows_saves_it(tmp_path, name):
    onnx.save(weighty(), path := tmp_path / name)
    text = path.read_text()
    path.write_text(text, "utf-8-sig", newline="\r\n")
    path = path.rename(tmp_path / name.upper())
    assert len(load(path).graph) == len(weighty().graph.node)
    path.write_text(text, "utf-16")
    assert_refused(path, "not UTF-8")


def test_a_syntax_error_is_shown_as_text(tmp_path):
    (tmp_path / "m.onnxtxt").write_text("g (float x) => (float y) {\n y = Neg(x }")
    assert_refused(tmp_path / "m.onnxtxt", r": \[ParseError at position \(line: 2 column: \d+\)\] Error context")


def test_an_input_of_no_type(tmp_path):
    (model := weighty()).graph.input[0].type.tensor_type.elem_type = 0
    onnx.save(model, tmp_path / "m.onnx")
    assert_refused(tmp_path / "m.onnx", "no element type")


def test_paths_that_are_no_file(tmp_path):
    assert_refused(tmp_path / "m.onnx", "no such file")
    assert_refused(tmp_path, "not a regular file")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, t) t = Neg(y)", "cycle"),
        ("y = Add(x, ghost)", "reads 'ghost'"),
        ("t = Neg(x)", "output 'y'"),
        ("y = Neg(x) y = Abs(x)", "not a valid model"),
        ("y = If(x) <then_branch = t () => (a) { a = Neg(ghost) }, else_branch = e () => (b) { b = Neg(x) }>", "ghost"),
        ('y = Softmax<axis = "last">(x)', "attribute 'axis' of the wrong type"),
        ("y = Add(x)", "cannot have 1 input"),
        ("y = Cast(x)", "lacks its attribute 'to'"),
        ("y = Constant<value = float[3] {1, 2}>()", "damaged"),
    ],
)
def test_invalid_graphs(body, message, caplog):
    assert_refused(parse(f"g (float x) => (y) {{ {body} }}"), message)
    assert not caplog.records


def test_weight_of_the_wrong_size(tmp_path):
    model = weighty()
    model.graph.initializer[0].dims[0] += 1
    onnx.save(model, tmp_path / "m.onnx")
    assert_refused(tmp_path / "m.onnx", "2048 bytes of data where")


def test_missing_and_short_external_data(tmp_path):
    path, data = write(tmp_path / "m.onnx", data="m.data"), tmp_path / "m.data"
    data.write_bytes(data.read_bytes()[:-1])
    assert_refused(path, "'m.data' has 8191 bytes")
    data.unlink()
    assert_refused(path, "'m.data': no such file")


@pytest.mark.parametrize("location", ["../m.data", "{parent}/m.data", "link.data"])
def test_external_data_outside_the_folder(tmp_path, location):
    text = onnx.load(write(tmp_path / "m.onnx", data="m.data"), load_external_data=False)
    text.graph.initializer[0].external_data[0].value = location.format(parent=tmp_path)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/link.data").symlink_to("../m.data")
    (tmp_path / "inner/m.onnx").write_bytes(text.SerializeToString())
    assert_refused(tmp_path / "inner/m.onnx", "outside the model's folder")


@pytest.mark.parametrize("blobs", ["models--a--b/blobs", "blobs/ab"])
def test_hugging_face_cache(tmp_path, blobs):
    snapshot = tmp_path / "models--a--b/snapshots/revision/onnx"
    snapshot.mkdir(parents=True)
    (tmp_path / blobs).mkdir(parents=True)
    write(snapshot / "m.onnx", data="m.data")
    for index, file in enumerate(list(snapshot.iterdir())):
        file.symlink_to(file.rename(tmp_path / blobs / str(index)))
    assert numbers(snapshot / "m.onnx") == numbers(weighty())


def test_damaged_bytes_give_a_model_or_a_model_error(tmp_path):
    whole, rng = weighty().SerializeToString(), random.Random(0)
    structure = [index for index, byte in enumerate(whole) if whole[index : index + 8].isascii()]
    refused = 0
    for attempt in range(500):
        damaged = bytearray(whole)
        damaged[rng.choice(structure)] = rng.randrange(256)
        (path := tmp_path / f"{attempt}.onnx").write_bytes(damaged)
        try:
            to_proto(load(path))
        except ModelError:
            refused += 1
    assert 100 < refused < 500
