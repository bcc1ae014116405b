"""Photos in object stores, through pyarrow's file systems."""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

from gla.errors import GlaError, needing_extra, one_line
from gla.photos.finding import Skipped, why_left_out, why_no_photo
from gla.photos.formats import MAX_BYTES, UnreadablePhoto, checked_format

# Not urlsplit: a key may hold "?", "#" and "%" as themselves.
_URL = re.compile(r"([a-z][a-z0-9]+://[^/]*)/?(.*)", re.S)
_STORE_ERRORS = (OSError, ValueError, NotImplementedError)


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def find_objects(url: str, skipped: Skipped, exclude: Sequence[str]) -> Iterator[str]:
    """Like a folder walk, but by name alone, since a look inside would cost a request."""
    try:
        store, key = _locate(url)
        if store.get_file_info(key).type == _pyarrow_fs().FileType.Directory:
            yield from _walk(store, key.rstrip("/"), url.rstrip("/"), skipped, exclude)
        else:
            yield url
    except _STORE_ERRORS as error:
        raise GlaError(f"{url}: {one_line(error)}") from error


def fetch(url: str) -> bytes | UnreadablePhoto:
    try:
        store, key = _locate(url)
        with store.open_input_file(key) as file:  # a stream would take a request for each 256 KiB
            if file.size() > MAX_BYTES:  # only some formats may be longer
                checked_format(file)
            return bytes(file.read_at(file.size(), 0))
    except FileNotFoundError:
        return UnreadablePhoto("No such object")
    except (UnreadablePhoto, *_STORE_ERRORS) as error:
        return UnreadablePhoto(one_line(error))


def _walk(
    store: Any, key: str, url: str, skipped: Skipped, exclude: Sequence[str]
) -> Iterator[str]:
    fs = _pyarrow_fs()
    for entry in sorted(store.get_file_info(fs.FileSelector(key)), key=lambda e: e.base_name):
        path = f"{url}/{entry.base_name}"
        if reason := why_left_out(PurePath(path), exclude):
            skipped[reason] += 1
        elif entry.type == fs.FileType.Directory:
            yield from _walk(store, entry.path, path, skipped, exclude)
        elif reason := why_no_photo(PurePath(path).suffix):
            skipped[reason] += 1
        else:
            yield path


def _locate(url: str) -> tuple[Any, str]:
    parts = _URL.match(url)
    assert parts
    store, root = _open_bucket(parts[1])
    return store, f"{root.rstrip('/')}/{parts[2]}"


@functools.lru_cache(maxsize=64)
def _open_bucket(url: str) -> Any:
    return _pyarrow_fs().FileSystem.from_uri(f"{url}/")


def _pyarrow_fs() -> Any:
    with needing_extra("ray", "reading from an object store"):
        import pyarrow.fs
    return pyarrow.fs
