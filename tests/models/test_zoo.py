from pathlib import Path

import numpy as np
import pytest

from models import zoo
from models.zoo import ZOO, Entry, RecipeError

RECIPE = """
from models.shared import TEXT

def toy(destination):
    destination.write_text(TEXT)
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A stand-in for `models`, with one recipe."""
    package = tmp_path / "models"
    (package / "recipes").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "recipes/__main__.py").write_text(
        Path(zoo.__file__).with_name("recipes").joinpath("__main__.py").read_text()
    )
    (package / "recipes/toys.py").write_text(RECIPE)
    (package / "shared.py").write_text("TEXT = 'first'")
    monkeypatch.setattr(zoo, "_ROOT", tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    return package


TOY = Entry("toy", "toys", dict, {}, goal=0)


def test_a_model_is_made_once_and_comments_do_not_make_it_again(package, tmp_path):
    assert TOY.path() == tmp_path / "cache/hexopt/zoo/toy.onnx"
    assert TOY.path().read_text() == "first"
    TOY.path().write_text("kept")
    (package / "shared.py").write_text('TEXT = "first"  # only the spelling differs')
    assert TOY.path().read_text() == "kept"


def test_a_change_to_a_recipe_or_to_what_it_imports_makes_the_model_again(package):
    TOY.path()
    (package / "shared.py").write_text("TEXT = 'second'")
    assert TOY.path().read_text() == "second"
    (package / "recipes/toys.py").write_text(RECIPE.replace("(TEXT)", "(TEXT.upper())"))
    assert TOY.path().read_text() == "SECOND"


def test_a_failing_recipe_leaves_the_cache_as_it_was(package):
    file = TOY.path()
    (package / "recipes/toys.py").write_text(RECIPE.replace("(TEXT)", "('half'); raise OSError('no network')"))
    with pytest.raises(RecipeError, match=r"cannot make toy \(OSError: no network\).*zoo"):
        TOY.path()
    assert file.read_text() == "first"
    assert sorted(path.name for path in file.parent.iterdir()) == ["toy.onnx", "toy.recipe"]


@pytest.mark.parametrize("name", ZOO)
def test_each_model_has_a_recipe_and_repeatable_inputs_of_two_sizes(name):
    entry = ZOO[name]
    assert f"def {name}(" in (zoo._ROOT / f"models/recipes/{entry.recipe}.py").read_text(encoding="utf-8")
    usual, other = entry.inputs(), entry.inputs(**entry.other_size)
    assert list(usual) == list(other)
    assert any(usual[key].shape != other[key].shape for key in usual)
    np.testing.assert_equal(entry.inputs(), usual)
