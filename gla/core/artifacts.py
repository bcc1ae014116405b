"""The cache of what is compiled for one machine: TensorRT engines and cubins."""

import contextlib
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gla.core.files import cache_folder, key_of, read_json, write_json
from gla.core.outputs import write_atomically
from gla.errors import GlaError

log = logging.getLogger("gla")


class Artifact:
    """One source's compiled form, which is valid only where all of `facts` hold.

    An entry is never used unless its record repeats the facts and its checksum, because loading
    an engine from another TensorRT or GPU fails obscurely, or worse.
    """

    def __init__(self, kind: str, source_key: str, facts: dict[str, Any]) -> None:
        self._kind, self._facts = kind, facts
        self._folder = Path(f"{kind.lower().replace(' ', '-')}s", source_key)  # within the cache

    def read(self) -> bytes | None:
        with contextlib.suppress(OSError, GlaError):
            data = self._path(".bin").read_bytes()
            if read_json(self._path(".json"), GlaError) == self._record_of(data):
                return data
        return None

    def write(self, data: bytes) -> None:
        try:
            (path := self._path(".bin")).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, data)
            write_json(self._path(".json"), self._record_of(data))
        except GlaError as error:
            log.warning("cannot save the %s, because %s", self._kind, error)
        except OSError as error:
            log.warning(
                f"cannot save the {self._kind} in {path.parent} ({error.strerror}), so every start "
                f"builds it again ({self._why_absent()}); set GLA_CACHE_DIR to a writable folder"
            )

    def read_or_build(self, build: Callable[[], bytes]) -> bytes:
        if (data := self.read()) is None:
            log.warning("building the %s, once, because %s", self._kind, self._why_absent())
            self.write(data := build())
        return data

    def _path(self, suffix: str) -> Path:
        """Raises `GlaError` if there is no cache folder."""
        return cache_folder() / self._folder / (key_of(self._facts) + suffix)

    def _record_of(self, data: bytes) -> dict[str, Any]:
        return {**self._facts, "sha256": hashlib.sha256(data).hexdigest()}

    def _why_absent(self) -> str:
        """Compares with the cached entry that is nearest to ours."""
        differences = []
        with contextlib.suppress(GlaError):
            differences = list(map(self._differences, self._path("").parent.glob("*.json")))
        if not differences:
            return "the cache has none"
        nearest = min(differences, key=len)
        return "; ".join(nearest) or "the cached one is damaged"

    def _differences(self, record: Path) -> list[str]:
        try:
            saved = dict(read_json(record, GlaError))
        except (GlaError, TypeError, ValueError):
            return []
        return [
            f"the cached one has {name} {saved.get(name)} and this run has {value}"
            for name, value in self._facts.items()
            if saved.get(name) != value
        ]
