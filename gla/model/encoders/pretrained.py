"""Networks of the transformers library, from a folder or from a fixed commit on huggingface.co."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from gla.core.files import sha256_of_file
from gla.core.pins import PINS, WEIGHTS_FILE, Pin
from gla.errors import CheckpointError
from gla.model.encoders.base import Encoder
from gla.model.encoders.configs import EncoderConfig


def name_and_revision(source: str) -> tuple[str, str | None]:
    """Of a folder, a NAME or a NAME@COMMIT. A name that gla knows needs no commit."""
    if Path(source).is_dir():
        return source, None
    name, _, revision = source.partition("@")
    return name, revision or (PINS[name].revision if name in PINS else None)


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
        raise _damaged(name, revision, str(error)) from error
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise CheckpointError(
            f"cannot load the encoder weights {source!r}, which come from huggingface.co on first "
            f"use (HF_HOME names their cache): {cause}"
        ) from error
    if missing := sorted(report["missing_keys"]):
        raise CheckpointError(f"{source!r} is not a {architecture}: it lacks {missing[0]}")
    return model, {} if Path(name).is_dir() else {name: _checked_pin(name, revision)}


def pinned_config(encoder: Encoder) -> EncoderConfig:
    """The encoder's config, with the commit behind each hub name written out."""

    def pinned(source: str) -> str:
        name, _ = name_and_revision(source)
        return f"{name}@{encoder.pins[name].revision}" if name in encoder.pins else source

    config = encoder.config
    return replace(config, detector=pinned(config.detector), scene=pinned(config.scene))


def _snapshot(name: str, revision: str | None) -> Path:
    """The folder of the hub's cache that was just loaded. Its name is the commit."""
    from huggingface_hub import hf_hub_download

    return Path(
        hf_hub_download(name, "config.json", revision=revision, local_files_only=True)
    ).parent


def _checked_pin(name: str, revision: str | None) -> Pin:
    snapshot = _snapshot(name, revision)
    weights = snapshot / WEIGHTS_FILE
    # Weights in several files are pinned by their commit alone.
    pin = Pin(snapshot.name, sha256_of_file(weights) if weights.exists() else "")
    if name in PINS and PINS[name].revision == pin.revision and PINS[name] != pin:
        raise _damaged(name, revision, "its SHA-256 checksum is not the pinned one")
    return pin


def _damaged(name: str, revision: str | None, cause: str) -> CheckpointError:
    if Path(name).is_dir():
        remedy = f"delete {Path(name) / WEIGHTS_FILE} and copy it again"
    else:
        remedy = f"delete {_snapshot(name, revision).parents[1]} to download them again"
    return CheckpointError(f"the encoder weights {name!r} are damaged ({cause}); {remedy}")
