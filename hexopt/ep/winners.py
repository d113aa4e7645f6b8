"""What `hexopt tune` found, on disk: one JSON file for each model of GPU. docs/measuring.md specifies the format.

Users keep these files across releases. So an entry names nothing but a fused node's overload, ranges of sizes and
candidates; what is not understood is passed over when reading, and kept when writing.
"""

import fcntl
import functools
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from hexopt.base.errors import UsageError
from hexopt.ep.caching import cache
from hexopt.ep.device import Device
from hexopt.graph import fused
from hexopt.kernels.gpu import Gpu, Winner

VERSION = 1

_on_trial: ContextVar[tuple[Sequence[Winner], bool] | None] = ContextVar("on_trial", default=None)


def gpu_for(model: ir.Model, device: Device) -> Gpu:
    """With only the winners that concern this model, so that tuning another leaves its stored programs valid."""
    gpu = device.for_schedules()
    if (trial := _on_trial.get()) is not None:
        winners, on_excerpts = trial
        return replace(gpu, preferred=(), winners=tuple(winners), runs_excerpts=on_excerpts)
    if gpu.preferred or not (table := _table(path_for(device))):
        return gpu
    return replace(gpu, winners=tuple(_winners_in(table, _kernels_of(model))))


@contextmanager
def trying(winners: Sequence[Winner], *, on_excerpts: bool = False) -> Iterator[None]:
    """Sessions that this thread creates meanwhile take these, and no other preference."""
    token = _on_trial.set((winners, on_excerpts))
    try:
        yield
    finally:
        _on_trial.reset(token)


def path_for(device: Device) -> Path | None:
    """None for a user with no home. The multiprocessors tell a slice of a GPU from the whole."""
    if chosen := os.environ.get("HEXOPT_TUNED_DIR"):
        folder = Path(os.path.expanduser(chosen))
    elif root := cache.root():
        folder = root / "tuned"
    else:
        return None
    name = "-".join(re.findall("[a-z0-9]+", device.name.lower()))
    major, minor = device.compute_capability
    return folder / f"{name}-sm_{major}{minor}-{device.multiprocessors}.json"


def check_storable(device: Device) -> Path:
    """Raises now what `store` would raise after all the work."""
    with _editing(device) as (path, _), tempfile.TemporaryFile(dir=path.parent):
        return path


def store(device: Device, winners: Mapping[Winner, Mapping[str, Any]]) -> None:
    """Each winner comes with remarks for people to read, and takes the place of any entry for the same sizes."""
    with _editing(device) as (path, document):
        for winner, remarks in winners.items():
            earlier = document["kernels"].get(winner.kernel)
            others = [e for e in (earlier if isinstance(earlier, list) else ()) if not _is_for(e, winner)]
            entry = {"precision": winner.precision, "least": winner.least, "most": winner.most}
            document["kernels"][winner.kernel] = [{**entry, "schedules": winner.schedules, **remarks}, *others]
        _replace(path, json.dumps(document | {"gpu": device.name}) + "\n")


def _kernels_of(model: ir.Model) -> Iterable[str]:
    return dict.fromkeys(fused.body_of(node).function.overload for node in model.graph if node.domain == fused.DOMAIN)


def _winners_in(table: Mapping[str, Any], kernels: Iterable[str]) -> Iterator[Winner]:
    for kernel in kernels:
        if isinstance(entries := table.get(kernel), list):
            yield from filter(None, (_parsed(kernel, entry) for entry in entries))


def _parsed(kernel: str, entry: Any) -> Winner | None:
    match entry:
        case {"precision": str(precision), "least": list(least), "most": list(most), "schedules": list(schedules)}:
            if not all(map(_is_shape, (*least, *most))) or not all(isinstance(name, str) for name in schedules):
                return None
            if list(map(len, least)) == list(map(len, most)):
                return Winner(kernel, precision, tuple(map(tuple, least)), tuple(map(tuple, most)), tuple(schedules))
    return None


def _is_shape(sizes: Any) -> bool:
    return isinstance(sizes, list) and all(type(size) is int and 0 <= size < 2**63 for size in sizes)


def _is_for(entry: Any, winner: Winner) -> bool:
    found = _parsed(winner.kernel, entry)
    return found is not None and replace(found, schedules=winner.schedules) == winner


def _table(path: Path | None) -> Mapping[str, Any]:
    """The entries by kernel. A file that cannot be used is as good as none."""
    with suppress(OSError):
        if path is not None:
            status = path.stat()
            return _table_at(path, status.st_ino, status.st_mtime_ns, status.st_size)
    return {}


@functools.lru_cache(maxsize=4)
def _table_at(path: Path, *state: int) -> Mapping[str, Any]:
    document = _document(path)
    return document["kernels"] if _is_ours(document) else {}


def _document(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def _is_ours(document: Mapping[str, Any]) -> bool:
    return document.get("version") == VERSION and isinstance(document.get("kernels"), dict)


@contextmanager
def _editing(device: Device) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The file and its contents, locked against other writers. A damaged one is first moved aside."""
    cure = "set HEXOPT_TUNED_DIR to a folder that can be written"
    if (path := path_for(device)) is None:
        raise UsageError(f"there is no home folder to store the winners in; {cure}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path.with_suffix(".lock"), "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            document = _document(path) if path.exists() else None
            if document and isinstance(version := document.get("version"), int) and version > VERSION:
                raise UsageError(f"{path} has version {version}, which is newer than this hexopt; upgrade it")
            if document is not None and not _is_ours(document):
                path.replace(path.with_suffix(".damaged"))
            yield path, document if document and _is_ours(document) else {"version": VERSION, "gpu": "", "kernels": {}}
    except OSError as error:
        raise UsageError(f"cannot store the winners in {path}: {error.strerror}; {cure}") from error


def _replace(path: Path, text: str) -> None:
    """A reader sees the old file or the new one, even after a power cut. The lock makes the draft's name safe."""
    draft = path.with_suffix(".draft")
    try:
        with open(draft, "w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
