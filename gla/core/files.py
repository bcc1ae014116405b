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
        with _naming_the_cause(path, error):
            return json.loads(data)
    except (ValueError, RecursionError) as cause:
        why = cause if data.strip() else "the file is empty"
        raise error(f"{path}: not valid JSON: {why}") from cause


def read_text(path: Path, error: type[GlaError]) -> str:
    """A UTF-8 file's text, without a BOM, and with every line ending as a line feed."""
    data = _read_whole(path, error).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if (place := data.find(b"\0")) >= 0:
        raise error(_holds_nul(path, data.count(b"\n", 0, place) + 1))
    with _naming_the_cause(path, error):
        return data.decode("utf-8-sig").replace("\n\ufeff", "\n")  # joined files have a BOM each


def read_lines(path: Path, error: type[GlaError]) -> Iterator[tuple[int, str]]:
    """The number (from 1) and the stripped text of each line that is not blank."""
    lines = (found[0] for found in re.finditer(".*\n?", read_text(path, error)))
    return ((n, line.strip()) for n, line in _numbered(lines, path, error) if line.strip())


def read_path_list(path: Path, error: type[GlaError]) -> Iterator[str]:
    """Stream a list of paths, one a line, from a file or, if `path` is "-", from stdin.

    A name need not be UTF-8. Spaces and double quotes around it are dropped unless a file has
    exactly that name.
    """
    place = "stdin" if (is_stdin := str(path) == "-") else path
    with _naming_the_cause(place, error):
        # Unbuffered, since Python aborts if it exits while a thread waits on stdin's buffer.
        file = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer) if is_stdin else _opened(path)
        text = io.TextIOWrapper(file, "utf-8", "surrogateescape")
    with text, _naming_the_cause(place, error):
        for _, line in _numbered(iter(lambda: text.readline(MAX_LINE), ""), place, error):
            name = line.removeprefix("\ufeff").removesuffix("\n")
            exact = os.fsdecode(name.encode("utf-8", "surrogateescape"))
            if bare := re.sub('^"(.*)"$', r"\1", exact.strip()):
                yield exact if exact != bare and os.path.lexists(exact) else bare


def _numbered(
    lines: Iterator[str], place: Path | str, error: type[GlaError]
) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise error(_holds_nul(place, number))
        if len(line) >= MAX_LINE:
            raise error(f"{place}: line {number} is too long: {MAX_LINE:,} characters or more")
        yield number, line


def _read_whole(path: Path, error: type[GlaError]) -> bytes:
    limit = f"its text is past the limit of {MAX_TEXT_BYTES // 10**6} MB"
    too_long, data = error(f"{path}: {limit}; split it, or name another file"), io.BytesIO()
    with _naming_the_cause(path, error), _opened(path) as file:
        if path.is_file():  # it is measured before any of it is held, as a pipe cannot be
            if file.seek(MAX_TEXT_BYTES) + len(file.read(1)) > MAX_TEXT_BYTES:
                raise too_long
            file.seek(0)
        while data.write(file.read(2**20)):
            if data.tell() > MAX_TEXT_BYTES:
                raise too_long
    return data.getvalue()


def _opened(path: Path) -> BinaryIO:
    return cast(BinaryIO, gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb"))


@contextlib.contextmanager
def _naming_the_cause(place: Path | str, error: type[GlaError]) -> Iterator[None]:
    try:
        yield
    except OSError as cause:
        raise error(f"{place}: {cause.strerror or cause}") from cause
    except (EOFError, zlib.error) as cause:
        raise error(f"{place}: damaged gzip data: {cause}") from cause
    except UnicodeDecodeError as cause:
        line, byte = cause.object.count(b"\n", 0, cause.start) + 1, cause.object[cause.start]
        raise error(
            f"{place}: line {line} is not UTF-8 (byte 0x{byte:02x}); save the file as UTF-8"
        ) from cause


def _holds_nul(place: Path | str, line: int) -> str:
    return f"{place}: line {line} holds a NUL byte, as UTF-16 files do; save it as UTF-8 text"


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=1).encode() + b"\n")


def sha256_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def key_of(*parts: Any) -> str:
    """A short name for a cache entry that depends on the JSON values `parts`."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
