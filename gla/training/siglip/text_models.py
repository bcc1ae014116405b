"""The two pretrained models that embed text during training."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from gla.core.files import cache_folder, key_of
from gla.errors import CheckpointError, one_line
from gla.model.encoders.pretrained import file_of, load_pretrained
from gla.model.encoders.word_rows import unit
from gla.training.cache import weights_digest
from gla.training.frozen import Frozen

BATCH_SIZE = 256  # of single words
CALIBRATION_TEXTS = (
    *(f"a photo of a {noun}" for noun in ("dog", "kettle", "harbour", "orchid", "man", "cake")),
    *(f"a photo of a {noun}" for noun in ("xylophone", "bus", "heron", "chart", "sock", "hill")),
    "two children in red coats are playing in the snow",
    "a plate of rice and vegetables on a wooden table",
    "an old train crosses a bridge over a wide river at dusk while people watch from the bank",
    "the label on a bottle of medicine",
)


@torch.no_grad()
def embed_words(word_model: str, words: Sequence[str]) -> Tensor:
    """Unit vectors [len(words), T]: the mean of a sentence model's states for each word."""
    model, _ = load_pretrained("AutoModel", word_model)
    tokenizer = _tokenizer(word_model)
    tokenizer.enable_padding()
    tokenizer.enable_truncation(16)
    vectors = []
    for first in range(0, len(words), BATCH_SIZE):
        encodings = tokenizer.encode_batch([w.lower() for w in words[first : first + BATCH_SIZE]])
        ids = torch.tensor([encoding.ids for encoding in encodings])
        mask = torch.tensor([encoding.attention_mask for encoding in encodings])
        states = model(input_ids=ids, attention_mask=mask).last_hidden_state
        vectors.append(unit((states * mask[..., None]).sum(1)))
    return torch.cat(vectors)


class _TextLayers(nn.Module):
    """SigLIP's text network, without the large table that embeds its tokens."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoder, self.norm, self.head = model.encoder, model.final_layer_norm, model.head

    def forward(self, embedded: Tensor) -> tuple[Tensor]:
        states = self.encoder(inputs_embeds=embedded).last_hidden_state
        return (self.head(self.norm(states)[:, -1]),)


def siglip_text_embedder(scene: str, device: str) -> Callable[[Sequence[str]], Tensor]:
    """Gives unit vectors [len(texts), E] in the space of SigLIP's photos, and caches them."""
    model, _ = load_pretrained("SiglipTextModel", scene)
    tokenizer, length = _tokenizer(scene), model.config.max_position_embeddings
    # SigLIP is wrong without the padding that it was trained on. The first one's is its end token.
    padding = tokenizer.padding["pad_id"] if tokenizer.padding else tokenizer.token_to_id("</s>")
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length, pad_id=padding)
    folder = cache_folder() / "text" / key_of(weights_digest(model))
    layers = Frozen(
        network=_TextLayers(model), outputs=("embedding",), folder=folder, device=device
    )

    @torch.no_grad()
    def inputs(texts: Sequence[str]) -> Tensor:
        encodings = tokenizer.encode_batch([text.lower() for text in texts])
        embedded: Tensor = model.embeddings(torch.tensor([each.ids for each in encodings]))
        return embedded

    def embed(texts: Sequence[str]) -> Tensor:
        cache = layers.of_inputs(
            [key_of(text) for text in texts],
            lambda batch: inputs([texts[index] for index in batch]),
            lambda: inputs(CALIBRATION_TEXTS),
        )
        return unit(cache.stacked("embedding").float())

    return embed


def _tokenizer(source: str) -> Any:
    file = file_of(source, "tokenizer.json")
    try:
        return Tokenizer.from_file(str(file))
    except Exception as error:  # the tokenizers library raises nothing narrower
        raise CheckpointError(f"cannot load {file}: {one_line(error)}") from error
