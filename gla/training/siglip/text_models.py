"""The two pretrained models that embed text during training."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gla.core.files import cache_folder, key_of
from gla.errors import CheckpointError, one_line
from gla.model.encoders.hub import name_and_revision
from gla.model.encoders.pretrained import load_pretrained
from gla.model.encoders.word_rows import unit
from gla.training.feature_cache import cached_tensors, weights_digest

log = logging.getLogger("gla")
BATCH_SIZE = 256  # of single words


@torch.no_grad()
def embed_words(word_model: str, words: Sequence[str]) -> Tensor:
    """Unit vectors [len(words), T]: the mean of a sentence model's states for each word."""
    model, _ = load_pretrained("AutoModel", word_model)
    tokenizer = _tokenizer(word_model)
    tokenizer.enable_padding()
    tokenizer.enable_truncation(16)
    vectors = []
    for first in range(0, len(words), BATCH_SIZE):
        encodings = tokenizer.encode_batch(list(words[first : first + BATCH_SIZE]))
        ids = torch.tensor([encoding.ids for encoding in encodings])
        mask = torch.tensor([encoding.attention_mask for encoding in encodings])
        states = model(input_ids=ids, attention_mask=mask).last_hidden_state
        vectors.append(unit((states * mask[..., None]).sum(1)))
    return torch.cat(vectors)


def siglip_text_embedder(scene: str, device: str) -> Callable[[Sequence[str]], Tensor]:
    """Gives unit vectors [len(texts), E] in the space of SigLIP's photos, and caches them."""
    model = load_pretrained("SiglipTextModel", scene)[0].to(device)
    tokenizer, length = _tokenizer(scene), model.config.max_position_embeddings
    # SigLIP was trained on text that is padded with its end token, and is wrong without that.
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length, pad_id=tokenizer.token_to_id("</s>"))
    folder = cache_folder() / "text" / key_of(weights_digest(model))

    def compute(texts: Sequence[str]) -> dict[str, Tensor]:
        ids = torch.tensor([encoding.ids for encoding in tokenizer.encode_batch(list(texts))])
        return {"embedding": model(input_ids=ids.to(device)).pooler_output}

    def embed(texts: Sequence[str]) -> Tensor:
        keys = [key_of(text) for text in texts]
        return unit(cached_tensors(folder, texts, keys, compute, "text")["embedding"].float())

    return embed


def _tokenizer(source: str) -> Any:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    name, revision = name_and_revision(source)
    try:
        if Path(name).is_dir():
            return Tokenizer.from_file(str(Path(name) / "tokenizer.json"))
        return Tokenizer.from_file(hf_hub_download(name, "tokenizer.json", revision=revision))
    except Exception as error:  # the tokenizers library raises nothing narrower
        raise CheckpointError(
            f"cannot load {source}'s tokenizer.json: {one_line(error)}"
        ) from error
