"""The pretrained weights that a shipped model needs, from the cache or from huggingface.co."""

import hashlib
import logging
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub
import numpy as np
from huggingface_hub.utils import build_hf_headers, http_stream_backoff, tqdm
from numpy.typing import NDArray

from gla.core.files import cache_folder, sha256_of_file
from gla.core.pins import WEIGHTS_FILE
from gla.errors import GlaError, one_line
from gla.zoo.recipe import ByteRange

log = logging.getLogger("gla")
_RETRIED_STATUSES = (408, 429, *range(500, 600))


def fetch(wanted: ByteRange) -> NDArray[np.uint8]:
    """The bytes, with their checksum verified. The caller keeps other processes out."""
    kept = cache_folder() / "weights" / wanted.sha256
    if (data := _if_intact(kept, 0, wanted)) is not None:
        return data
    whole = huggingface_hub.try_to_load_from_cache(
        wanted.network, WEIGHTS_FILE, revision=wanted.revision
    )
    if isinstance(whole, str):
        if (data := _if_intact(Path(whole), wanted.start, wanted)) is not None:
            return data
        log.warning("%s is damaged, so gla downloads its own copy", whole)
    _download(wanted, kept)
    return np.memmap(kept, np.uint8, "r")


def _if_intact(path: Path, start: int, wanted: ByteRange) -> NDArray[np.uint8] | None:
    if not path.is_file() or path.stat().st_size < start + wanted.size:
        return None
    data = np.memmap(path, np.uint8, "r", start, wanted.size)
    return data if hashlib.sha256(data.data).hexdigest() == wanted.sha256 else None


def _download(wanted: ByteRange, target: Path) -> None:
    partial = target.with_suffix(".partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    log.warning("downloading %.0f MB of %s", wanted.size / 1e6, wanted.network)
    # What an earlier run left may be at fault, which earns a second try from the start.
    for _ in range(2 if partial.exists() else 1):
        _complete(wanted, partial)
        if sha256_of_file(partial) == wanted.sha256:
            partial.replace(target)
            return
        partial.unlink()
    raise GlaError(
        f"what {huggingface_hub.constants.ENDPOINT} sent for {wanted.network} has the wrong "
        "SHA-256 checksum, and was deleted; try again, and check any proxy or HF_ENDPOINT"
    )


def _complete(wanted: ByteRange, partial: Path) -> None:
    """Append what `partial` lacks. A broken connection is opened again while that gains bytes."""
    with (
        partial.open("ab") as file,
        tqdm(
            desc=wanted.network,
            initial=file.tell(),
            total=wanted.size,
            unit="B",
            unit_scale=True,
            disable=None,  # unless on a terminal
        ) as bar,
    ):
        while (before := file.tell()) < wanted.size:
            try:
                for chunk in _chunks(wanted, before):
                    bar.update(file.write(chunk))
            except GlaError:
                if file.tell() == before:
                    raise


def _chunks(wanted: ByteRange, done: int) -> Iterator[bytes]:
    first, end = wanted.start + done, wanted.start + wanted.size
    url = huggingface_hub.hf_hub_url(wanted.network, WEIGHTS_FILE, revision=wanted.revision)
    headers = {"Range": f"bytes={first}-{end - 1}", "Accept-Encoding": "identity"}
    try:
        with http_stream_backoff(
            "GET",
            url,
            retry_on_status_codes=_RETRIED_STATUSES,
            retry_on_exceptions=(),  # with no network, say so at once
            headers=build_hf_headers(headers=headers),
            timeout=huggingface_hub.constants.HF_HUB_DOWNLOAD_TIMEOUT,
        ) as response:
            if response.is_error:
                raise ConnectionError(f"HTTP {response.status_code} {response.reason_phrase}")
            at = first if response.status_code == 206 else 0  # a proxy may send the whole file
            for chunk in response.iter_bytes():
                yield chunk[max(first - at, 0) : end - at]
                if (at := at + len(chunk)) >= end:
                    return
        raise ConnectionError("the file ends too soon")
    except Exception as error:  # the HTTP library differs between the hub client's versions
        raise GlaError(
            f"cannot download {url}: {one_line(error).rstrip('.')}; run again to continue, or run "
            "'gla-fetch -o DIR' on a machine with a network and set GLA_BUNDLE to a copy of DIR"
        ) from error
