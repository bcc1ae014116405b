"""Networks of the transformers library, from a folder or from a fixed commit on huggingface.co."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from gla.core.pins import Pin
from gla.errors import CheckpointError
from gla.model.encoders.base import Encoder
from gla.model.encoders.configs import EncoderConfig
from gla.model.encoders.hub import checked_pin, damaged, name_and_revision, unavailable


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
        raise damaged(name, _folder_of(name, revision), str(error)) from error
    except (OSError, ValueError) as error:
        raise unavailable(source, error) from error
    if missing := sorted(report["missing_keys"]):
        raise CheckpointError(f"{source!r} is not a {architecture}: it lacks {missing[0]}")
    if Path(name).is_dir():
        return model, {}
    return model, {name: checked_pin(name, _folder_of(name, revision))}


def pinned_config(encoder: Encoder) -> EncoderConfig:
    """The encoder's config, with the commit behind each hub name written out."""

    def pinned(source: str) -> str:
        name, _ = name_and_revision(source)
        return f"{name}@{encoder.pins[name].revision}" if name in encoder.pins else source

    config = encoder.config
    return replace(config, detector=pinned(config.detector), scene=pinned(config.scene))


def _folder_of(name: str, revision: str | None) -> Path:
    """The user's own, or the one of the hub's cache that was just loaded."""
    from transformers.utils import cached_file

    return Path(cached_file(name, "config.json", revision=revision, local_files_only=True)).parent
