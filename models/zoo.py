"""Ten real models from the Hugging Face hub, each made on first use and cached outside the repository.

`python -m models.zoo [NAME ...]` makes them and prints their paths.
"""

import argparse
import ast
import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from models import inputs
from models.prefill import prefill
from models.synthetic.builder import Arrays

_ROOT = Path(__file__).parents[1]


class RecipeError(Exception):
    """A model could not be made."""


@dataclass(frozen=True)
class Entry:
    name: str
    recipe: str  # the module in `models.recipes` that has a function of this name
    inputs: Callable[..., Arrays]  # with no arguments, the usual ones
    other_size: Mapping[str, int]  # arguments of `inputs`, for a size that was not traced
    goal: int  # the most nodes to aim for at the model's own opset
    goal_at_23: int | None = None
    unquantized: "Entry | None" = None  # for an int8 model, the float model that it approximates
    has_cache: bool = False
    most_launches: int | None = None  # on the usual input, for a model that must run wholly on the simulator
    is_convolutional: bool = False  # and so held to the limits in `models.coalescing`
    short_sizes: Sequence[Mapping[str, int]] = ()  # to simulate, for a model that `models.lengths` checks

    def feeds(self, *, simulated: bool = False) -> dict[str, Arrays]:
        """The inputs to compare results on, at both sizes."""
        other = _SIMULATED_BATCH if simulated and self.other_size == _BATCH else self.other_size
        feeds = {"usual": self.inputs(), "other": self.inputs(**other)}
        return prefill(self.path(), feeds) if self.has_cache else feeds

    def path(self) -> Path:
        """The model's file. It is made if it is missing, or if its recipe has changed."""
        file = cache_directory() / f"{self.name}.onnx"
        stamp, module = file.with_suffix(".recipe"), f"models.recipes.{self.recipe}"
        fingerprint = _fingerprint(module)
        if not (file.exists() and stamp.exists() and stamp.read_text() == fingerprint):
            _make(module, self.name, file)
            stamp.write_text(fingerprint)
        return file


_SENTENCES = {"batch": 3, "sequence": 19}
_DECODING = {"batch": 3, "sequence": 5, "past": 7}
_SHORT = ({"phonemes": 4}, {"phonemes": 7})
_BATCH = {"batch": 3}
_SIMULATED_BATCH = {"batch": 2}  # each image takes about a minute
_MINILM = Entry("minilm", "published", inputs.sentences, _SENTENCES, 323, 101, most_launches=45)
_RESNET = Entry("resnet50_ts", "resnet", inputs.images, _BATCH, 122, most_launches=58, is_convolutional=True)

ZOO = {
    entry.name: entry
    for entry in (
        _MINILM,
        Entry("minilm_q8", "published", inputs.sentences, _SENTENCES, 458, unquantized=_MINILM, most_launches=100),
        Entry("bert_ts", "encoders", inputs.sentences, _SENTENCES, 695, 191, most_launches=88),
        Entry("vit_dyn", "encoders", inputs.images, _BATCH, 484, 200, most_launches=92),
        Entry("whisper_enc_dyn", "encoders", inputs.spectrograms, _BATCH, 160, 80, most_launches=36),
        Entry(
            "smollm2_kv_dyn", "decoder", inputs.decoding_step, _DECODING, 2425, 600, has_cache=True, most_launches=250
        ),
        _RESNET,
        Entry("resnet50_bn_dyn", "resnet", inputs.images, _BATCH, 122, most_launches=58, is_convolutional=True),
        Entry("resnet50_qdq", "resnet", inputs.images, _BATCH, 329, unquantized=_RESNET, most_launches=60),
        Entry(
            "piper", "published", inputs.utterance, {"phonemes": 47}, 2613, 1800, most_launches=500, short_sizes=_SHORT
        ),
    )
}


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hexopt", "zoo").absolute()


def _make(module: str, name: str, destination: Path) -> None:
    """Whole or not at all: a reader never sees half of a file."""
    print(f"Making {destination}", file=sys.stderr, flush=True)
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        draft = Path(scratch, destination.name)
        command = [sys.executable, "-m", "models.recipes", module, name, str(draft)]
        process = subprocess.run(command, cwd=_ROOT, capture_output=True, text=True, check=False)
        if process.returncode:
            cause = process.stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
            raise RecipeError(f"cannot make {name} ({cause}); it needs the Hugging Face hub, and pip install '.[zoo]'")
        draft.replace(destination)


def _fingerprint(module: str) -> str:
    """A hash of the code of a module and of those that it imports from here. Comments and layout do not count."""
    digest = hashlib.sha256()
    file = _ROOT.joinpath(*module.split(".")).with_suffix(".py")
    if not file.exists():
        return ""
    tree = ast.parse(file.read_text(encoding="utf-8"))
    digest.update(ast.unparse(tree).encode())
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and node.module:
            for imported in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names)):
                digest.update(_fingerprint(imported).encode())
    return digest.hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(ZOO)} (default: all)")
    names = parser.parse_args().names or ZOO
    if unknown := [name for name in names if name not in ZOO]:
        parser.error(f"the zoo has no {unknown[0]!r}; choose from {', '.join(ZOO)}")
    try:
        for name in names:
            print(ZOO[name].path(), flush=True)
    except RecipeError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
