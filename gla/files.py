"""The cache folder, and reads and writes that fail cleanly."""

import contextlib
import gzip
import hashlib
import json
import os
import shutil
import uuid
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from gla.errors import GlaError


def cache_folder() -> Path:
    if chosen := os.environ.get("GLA_CACHE_DIR"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "gla"


def read_json(path: Path, error: type[GlaError]) -> Any:
    """Parse a JSON file, gzipped if it is named .gz, or raise `error` with the file and cause."""
    try:
        data = path.read_bytes()
        return json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)
    except OSError as cause:
        raise error(f"{path}: {cause.strerror or cause}") from cause
    except (ValueError, EOFError, RecursionError, zlib.error) as cause:
        raise error(f"{path}: not valid JSON: {cause}") from cause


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
