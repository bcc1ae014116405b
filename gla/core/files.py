"""The cache folder, and reading text files so that bad ones fail cleanly."""

import contextlib
import gzip
import hashlib
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

from gla.core.outputs import write_atomically
from gla.errors import GlaError

MAX_TEXT_BYTES = 600_000_000  # unpacked; COCO's largest annotation file has 470 MB
MAX_LINE = 2**20  # characters, the line feed included
_STRAY_BYTE = re.compile("[\udc80-\udcff]")  # how surrogateescape keeps what is not UTF-8


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "gla")
    try:
        return Path(os.environ.get("GLA_CACHE_DIR") or usual).expanduser()
    except RuntimeError:
        raise GlaError(
            "there is no home folder to keep gla's cache in; set GLA_CACHE_DIR to the full path of "
            "a writable folder or, to caption without a cache, name a bundle"
        ) from None


def read_json(path: Path, error: type[GlaError]) -> Any:
    """Parse a JSON file, gzipped if it is named .gz, or raise `error` with the cause and place."""
    data = _read_whole(path, error)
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
    text, file = io.StringIO(), io.BytesIO(_read_whole(path, error))
    text.writelines(line for _, line in _lines(file, path, error, longest=-1))
    return text.getvalue()


def read_lines(path: Path, error: type[GlaError]) -> Iterator[tuple[int, str]]:
    """Stream the number (from 1) and the stripped text of each line that is not blank."""
    with _reading(path, error), _opened(path) as file:
        _measure(file, path, error)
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
        # Unbuffered, since Python aborts if it exits while a thread waits on stdin's buffer.
        contextlib.nullcontext(getattr(sys.stdin.buffer, "raw", sys.stdin.buffer))
        if piped
        else _opened(path) as file,
    ):
        for _, line in _lines(file, place, error, any_bytes=True):
            exact = os.fsdecode(line.removesuffix("\n").encode("utf-8", "surrogateescape"))
            bare = exact.strip()
            if bare.startswith('"') and bare.endswith('"'):
                bare = bare[1:-1]
            if bare:
                yield exact if exact != bare and os.path.lexists(exact) else bare


def _read_whole(path: Path, error: type[GlaError]) -> bytes:
    data = io.BytesIO()
    with _reading(path, error), _opened(path) as file:
        _measure(file, path, error)
        while data.write(file.read(2**20)):
            _check_length(data.tell(), path, error)  # a pipe cannot be measured beforehand
    return data.getvalue()


def _measure(file: BinaryIO, path: Path, error: type[GlaError]) -> None:
    """Refuse a file that is too long, before any of it is held in memory."""
    if path.is_file():
        _check_length(file.seek(MAX_TEXT_BYTES) + len(file.read(1)), path, error)
        file.seek(0)


def _check_length(length: int, path: Path, error: type[GlaError]) -> None:
    if length > MAX_TEXT_BYTES:
        limit = f"{MAX_TEXT_BYTES // 10**6} MB"
        raise error(
            f"{path}: its text is past the limit of {limit}; split it, or name another file"
        )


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
    write_atomically(path, json.dumps(value, indent=1).encode() + b"\n")


def sha256_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def key_of(*parts: Any) -> str:
    """A short name for a cache entry that depends on the JSON values `parts`."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
