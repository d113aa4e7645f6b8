"""What is slow to make, kept on disk between processes. Whatever goes wrong with the disk costs only time."""

import hashlib
import os
import re
import stat
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from hexopt.base.errors import UsageError

# An entry is a SHA-256 of its name and content, then the content. Another layout gets another folder.
LAYOUT = "compiled-1"
DEFAULT_MEGABYTES = 4096

_DIGEST_BYTES = 32
# Only such files are ever deleted: entries, and what a killed process left of one.
_OURS = re.compile(r"[a-z]+-[0-9a-f]{64}(\.\w+)?")


def entry_name(kind: str, *parts: str | bytes) -> str:
    """`parts` must be all that the content depends on."""
    digest = hashlib.sha256()
    for part in parts:
        encoded = part.encode() if isinstance(part, str) else part
        digest.update(len(encoded).to_bytes(8, "little") + encoded)
    return f"{kind}-{digest.hexdigest()}"


def read(name: str) -> bytes | None:
    """None for an entry that is absent, damaged or another user's."""
    if (path := _path(name)) is None:
        return None
    try:
        with open(path, "rb", buffering=0) as file:
            if not _is_trusted(os.fstat(file.fileno())):
                return None
            checksum, content = file.read(_DIGEST_BYTES), file.readall()
    except OSError:
        return None
    if checksum != _checksum(name, content):
        return None
    with suppress(OSError):
        os.utime(path)  # the entries that were used last are the last to go
    return content


def write(name: str, content: bytes) -> None:
    """A reader sees the whole entry or none, however many processes write it at once."""
    if (path := _path(name)) is None or not could_hold(len(content)):
        return
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _make_room(path.parent, len(content))
        descriptor, draft = tempfile.mkstemp(prefix=f"{name}.", dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.writelines((_checksum(name, content), content))
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)


def could_hold(total_bytes: int) -> bool:
    """Whether entries that are of use only together would all stay."""
    return _path("") is not None and total_bytes <= _limit() // 2


def cached(name: str, make: Callable[[], bytes]) -> bytes:
    if (content := read(name)) is None:
        write(name, content := make())
    return content


def _is_trusted(entry: os.stat_result) -> bool:
    """Entries hold machine code, and anyone can compute a checksum. So no other user may have written one."""
    return entry.st_uid in (os.geteuid(), 0) and not entry.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(name: str, content: bytes) -> bytes:
    digest = hashlib.sha256(name.encode())
    digest.update(content)
    return digest.digest()


def _path(name: str) -> Path | None:
    folder = root() if _limit() else None
    return None if folder is None else folder / LAYOUT / name


def root() -> Path | None:
    """Entries lie in one folder under it, and nothing else there is ever evicted."""
    if chosen := os.environ.get("HEXOPT_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    for caches in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")):
        if os.path.isabs(caches):  # a user may have no home
            return Path(caches, "hexopt")
    return None


def _limit() -> int:
    megabytes = os.environ.get("HEXOPT_CACHE_MB") or str(DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise UsageError(f"HEXOPT_CACHE_MB is {megabytes!r}; set it to a whole number of megabytes, or 0 for no cache")
    return int(megabytes) * 2**20


# For each folder and limit, how much this process may still write before it has to measure the folder again.
_allowances: dict[tuple[Path, int], int] = {}
_measuring = threading.Lock()


def _make_room(folder: Path, content_bytes: int) -> None:
    limit, needed = _limit(), _DIGEST_BYTES + content_bytes
    with _measuring:
        if _allowances.get((folder, limit), 0) < needed:
            _allowances[folder, limit] = allowance = max(needed, limit // 16)
            _trim(folder, limit - allowance)
        _allowances[folder, limit] -= needed


def _trim(folder: Path, most_bytes: int) -> None:
    kept = 0
    for _, size, path in sorted(_entries(folder), reverse=True):
        kept += size
        if kept > most_bytes:
            Path(path).unlink(missing_ok=True)


def _entries(folder: Path) -> Iterator[tuple[int, int, str]]:
    """When each was last used, its size and its path."""
    with os.scandir(folder) as files:
        for file in files:
            with suppress(FileNotFoundError):  # another process is trimming too
                if _OURS.fullmatch(file.name) and file.is_file():
                    yield file.stat().st_mtime_ns, file.stat().st_size, file.path
