import numpy as np
import onnx
import pytest

from hexopt.base.errors import UsageError
from hexopt.verifier.inputs import given_feeds
from tests.verifier.small import loaded as model

TWO = model("float[N] x, int64[N] u")
X, U = np.array([1.5], np.float32), np.array([7])


def contents(inputs, of=TWO):
    return [{name: array.tolist() for name, array in feed.arrays.items()} for feed in given_feeds(inputs, of)]


def test_npy_files_in_a_row_make_one_run(tmp_path):
    for folder, x in (("first", X), ("second", -X)):
        (tmp_path / folder).mkdir()
        np.save(tmp_path / folder / "x.npy", x)
        np.save(tmp_path / folder / "u.npy", U)
    both = [{"x": [1.5], "u": [7]}, {"x": [-1.5], "u": [7]}]
    assert contents(sorted(tmp_path.glob("*/*.npy"))) == both
    assert contents([tmp_path / "first", tmp_path / "second"]) == both


def test_an_npy_file_for_the_only_input_may_have_any_name(tmp_path):
    np.save(tmp_path / "cat.npy", X)
    assert contents([tmp_path / "cat.npy"] * 2, model("float[N] x")) == [{"x": [1.5]}] * 2
    with pytest.raises(UsageError, match="unknown input 'cat'"):
        contents(tmp_path / "cat.npy")


def test_test_data_sets_go_by_name_or_else_by_order(tmp_path):
    for number, tensors in ((10, [(-X, ""), (U, "")]), (2, [(U, "u"), (X, "x")])):
        (folder := tmp_path / f"test_data_set_{number}").mkdir()
        for place, tensor in enumerate(tensors):
            onnx.save_tensor(onnx.numpy_helper.from_array(*tensor), folder / f"input_{place}.pb")
    assert contents(tmp_path) == [{"x": [1.5], "u": [7]}, {"x": [-1.5], "u": [7]}]
    assert contents(folder) == [{"x": [1.5], "u": [7]}]
    (folder / "input_0.pb").write_bytes(b"\xff")
    with pytest.raises(UsageError, match=r"input_0\.pb: not a whole ONNX value"):
        contents(folder)


def test_a_folder_or_an_npy_file_without_inputs(tmp_path):
    with pytest.raises(UsageError, match="the folder has no input_0"):
        contents(tmp_path)
    np.save(tmp_path / "x.npy", np.array([{}]))
    with pytest.raises(UsageError, match=r"not an \.npy file of a plain array"):
        contents(tmp_path)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "cannot be read"),
        (lambda path: path.write_text("x"), "not an .npz"),
        (lambda path: np.savez(path, x=np.array([{}])), "not an .npz"),
        (lambda path: np.savez(path, X=1.0), "unknown input 'X'; choose one of: x"),
        (lambda path: np.savez(path), "no array is named 'x'"),
    ],
)
def test_bad_files(tmp_path, write, message):
    write(tmp_path / "feed.npz")
    with pytest.raises(UsageError, match=f"feed.npz: .*{message}"):
        given_feeds(tmp_path / "feed.npz", model("float x"))


def test_big_endian_arrays_keep_their_values(tmp_path):
    np.savez(tmp_path / "feed.npz", x=X.astype(">f4"), u=U)
    (feed,) = given_feeds(tmp_path / "feed.npz", TWO)
    assert feed.arrays["x"].tobytes() == X.tobytes()


def test_a_damaged_compressed_archive(tmp_path):
    np.savez_compressed(path := tmp_path / "feed.npz", x=np.arange(1000.0))
    path.write_bytes(path.read_bytes()[:55] + b"\xff" * 20 + path.read_bytes()[75:])
    with pytest.raises(UsageError, match=r"not an \.npz file"):
        given_feeds(path, TWO)
