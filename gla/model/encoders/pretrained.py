"""Weights from a folder, or from a fixed commit on huggingface.co. Only loading imports torch."""

import os
import re
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from gla.core.files import sha256_of_file
from gla.core.pins import PINS, WEIGHTS_FILE, Pin
from gla.errors import CheckpointError

_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@.+)?")
_WEIGHT_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors", ".tar")


def is_hub_name(source: str) -> bool:
    """Tells OWNER/NAME[@COMMIT] from the path of a weight file, even of one that is missing."""
    is_path = os.path.lexists(source) or source.lower().endswith(_WEIGHT_SUFFIXES)
    return bool(_NAME.fullmatch(source)) and not is_path


def name_and_revision(source: str) -> tuple[str, str | None]:
    """Of a folder, a NAME or a NAME@COMMIT. A name that gla knows needs no commit."""
    if Path(source).is_dir():
        return source, None
    name, _, revision = source.partition("@")
    return name, revision or (PINS[name].revision if name in PINS else None)


def weight_file(source: str) -> Path:
    """A file itself, or the one in a folder or behind a hub name."""
    is_file = not (is_hub_name(source) or os.path.isdir(source))
    return Path(source) if is_file else file_of(source, WEIGHTS_FILE)


def file_of(source: str, file: str, **options: Any) -> Path:
    """In a folder, or behind a hub name, from where it is downloaded once."""
    if os.path.isdir(source):
        return Path(source, file)
    from huggingface_hub import hf_hub_download

    name, revision = name_and_revision(source)
    try:
        return Path(hf_hub_download(name, file, revision=revision, **options))
    except Exception as error:  # its HTTP client's errors share no base with its own
        raise _unavailable(source, error) from error


def load_pretrained(architecture: str, source: str) -> tuple[Any, dict[str, Pin]]:
    """The network and, unless `source` is a folder, its name with the pin of what was loaded."""
    import huggingface_hub.utils
    import transformers  # takes seconds, and most uses of the package never need it

    # DETR's file holds four unused counters, which would otherwise be reported at length.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    huggingface_hub.utils.enable_progress_bars()  # only a download is long enough to need one
    name, revision = name_and_revision(source)
    try:
        model, report = getattr(transformers, architecture).from_pretrained(
            name,
            revision=revision,
            attn_implementation="eager",
            use_safetensors=True,
            output_loading_info=True,
        )
    except SafetensorError as error:
        raise damaged(name, _loaded_folder(source), str(error)) from error
    except (OSError, ValueError) as error:
        raise _unavailable(source, error) from error
    if missing := sorted(report["missing_keys"]):
        raise CheckpointError(f"{source!r} is not a {architecture}: it lacks {missing[0]}")
    if Path(name).is_dir():
        return model, {}
    return model, {name: checked_pin(name, _loaded_folder(source))}


def _loaded_folder(source: str) -> Path:
    return file_of(source, "config.json", local_files_only=True).parent


def checked_pin(name: str, snapshot: Path) -> Pin:
    """`snapshot` is a folder of the hub's cache. Its name is the commit."""
    weights = snapshot / WEIGHTS_FILE
    # Weights in several files are pinned by their commit alone.
    pin = Pin(snapshot.name, sha256_of_file(weights) if weights.exists() else "")
    if name in PINS and PINS[name].revision == pin.revision and PINS[name] != pin:
        raise damaged(name, snapshot, "its SHA-256 checksum is not the pinned one")
    return pin


def _unavailable(source: str, error: Exception) -> CheckpointError:
    cause = str(error).partition("\n")[0]
    return CheckpointError(
        f"cannot load the encoder weights {source!r}, which come from huggingface.co on first "
        f"use (HF_HOME names their cache): {cause}"
    )


def damaged(name: str, folder: Path, cause: str) -> CheckpointError:
    if Path(name).is_dir():
        remedy = f"delete {folder / WEIGHTS_FILE} and copy it again"
    else:
        remedy = f"delete {folder.parents[1]} to download them again"
    return CheckpointError(f"the encoder weights {name!r} are damaged ({cause}); {remedy}")
