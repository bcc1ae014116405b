"""The cache folder, and reads and writes that fail cleanly."""

import contextlib
import gzip
import hashlib
import io
import json
import os
import re
import shutil
import sys
import uuid
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

from gla.errors import GlaError

MAX_LINE = 2**20  # characters, the line feed included
_STRAY_BYTE = re.compile("[\udc80-\udcff]")  # how surrogateescape keeps what is not UTF-8


def cache_folder() -> Path:
    if chosen := os.environ.get("GLA_CACHE_DIR"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "gla"


def read_json(path: Path, error: type[GlaError]) -> Any:
    """Parse a JSON file, gzipped if it is named .gz, or raise `error` with the cause and place."""
    with _reading(path, error), _opened(path) as file:
        data = file.read()
    try:
        return json.loads(data)
    except UnicodeDecodeError as cause:
        line = cause.object.count(b"\n", 0, cause.start) + 1
        raise error(_not_utf8(path, line, cause.object[cause.start])) from cause
    except (ValueError, RecursionError) as cause:
        why = cause if data.strip() else "the file is empty"
        raise error(f"{path}: not valid JSON: {why}") from cause


def read_text(path: Path, error: type[GlaError]) -> str:
    """A UTF-8 file's text, without a BOM, and with every line ending as a line feed."""
    with _reading(path, error), _opened(path) as file:
        return "".join(line for _, line in _lines(file, path, error, longest=-1))


def read_lines(path: Path, error: type[GlaError]) -> Iterator[tuple[int, str]]:
    """Stream the number (from 1) and the stripped text of each line that is not blank."""
    with _reading(path, error), _opened(path) as file:
        for number, line in _lines(file, path, error):
            if text := line.strip():
                yield number, text


def read_path_list(path: Path, error: type[GlaError]) -> Iterator[str]:
    """Stream a list of paths, one a line, from a file or, if `path` is "-", from stdin.

    A name need not be UTF-8. Spaces and double quotes around it are dropped unless a file has
    exactly that name.
    """
    piped = str(path) == "-"
    place = "stdin" if piped else path
    with (
        _reading(place, error),
        contextlib.nullcontext(sys.stdin.buffer) if piped else _opened(path) as file,
    ):
        for _, line in _lines(file, place, error, any_bytes=True):
            exact = os.fsdecode(line.removesuffix("\n").encode("utf-8", "surrogateescape"))
            bare = exact.strip()
            if bare.startswith('"') and bare.endswith('"'):
                bare = bare[1:-1]
            if bare:
                yield exact if exact != bare and os.path.lexists(exact) else bare


def _opened(path: Path) -> BinaryIO:
    return cast(BinaryIO, gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb"))


@contextlib.contextmanager
def _reading(place: Path | str, error: type[GlaError]) -> Iterator[None]:
    try:
        yield
    except OSError as cause:
        raise error(f"{place}: {cause.strerror or cause}") from cause
    except (EOFError, zlib.error) as cause:
        raise error(f"{place}: damaged gzip data: {cause}") from cause


def _lines(
    file: BinaryIO,
    place: Path | str,
    error: type[GlaError],
    *,
    longest: int = MAX_LINE,
    any_bytes: bool = False,
) -> Iterator[tuple[int, str]]:
    text = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape")
    try:
        for number, line in enumerate(iter(lambda: text.readline(longest), ""), 1):
            if "\0" in line:
                raise error(
                    f"{place}: line {number} holds a NUL byte, as UTF-16 and binary files do; "
                    "save it as UTF-8 text"
                )
            if len(line) == longest:
                raise error(f"{place}: line {number} is too long: {longest:,} characters or more")
            if not any_bytes and (stray := _STRAY_BYTE.search(line)):
                raise error(_not_utf8(place, number, ord(stray[0]) - 0xDC00))
            yield number, line.removeprefix("\ufeff")  # joined files have a BOM each
    finally:
        if not file.closed:
            text.detach()  # or it would close stdin


def _not_utf8(place: Path | str, line: int, byte: int) -> str:
    return f"{place}: line {line} is not UTF-8 (byte 0x{byte:02x}); save the file as UTF-8"


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def sha256_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def key_of(*parts: Any) -> str:
    """A short name for a cache entry that depends on the JSON values `parts`."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def write_atomically(path: Path, data: bytes) -> None:
    """A reader, or a restart after a kill, finds the old file or the new one, never half."""
    partial = _sibling(path, "partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_target(target: Path, *, force: bool, kind: str, contents: Collection[str]) -> None:
    """Refuse to overwrite `target` unless forced, and even then if it holds other files."""
    if not target.exists():
        return
    if not target.is_dir():
        raise GlaError(f"{target} is a file, and a {kind} is a folder")
    found = sorted(entry.name for entry in target.iterdir())
    if others := [name for name in found if name not in contents]:
        raise GlaError(
            f"{target} holds {others[0]}, so it is not a {kind} that --force may replace"
        )
    if found and not force:
        raise GlaError(f"{target} already exists; pass --force to replace it")


@contextlib.contextmanager
def staged_folder(target: Path) -> Iterator[Path]:
    """Yield a new folder beside `target` that takes its place only if the block succeeds."""
    target = target.resolve()
    staging, replaced = _sibling(target, "partial"), _sibling(target, "replaced")
    staging.mkdir(parents=True)
    try:
        yield staging
        if target.exists():
            target.rename(replaced)
        staging.rename(target)
        shutil.rmtree(replaced, ignore_errors=True)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _sibling(path: Path, role: str) -> Path:
    return path.with_name(f".{path.name}.{role}-{uuid.uuid4().hex[:8]}")
