"""A tiny seeded detr-siglip model: 1 scene row, 10 object rows and 5 noun rows."""

from string import ascii_lowercase

import torch

from gla.model.checkpoint import Checkpoint
from gla.model.encoders.registry import encoder_config
from gla.model.encoders.word_rows import TABLE_AXES, unit
from tests.support.stored import TINY
from tests.support.tiny import LABELS, make_decoder

SIZES = {"E": 16, "W": 12, "M": 9, "N": 20, "K": len(LABELS), "T": 16}
TOWER = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def tiny_config(folder):
    """Writes SigLIP and a word model, with tokenizers, into `folder`."""
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    text = {"vocab_size": 64, "bos_token_id": None, "eos_token_id": 1, "pad_token_id": 1}
    config = transformers.SiglipConfig(
        vision_config=TOWER | {"image_size": 32, "patch_size": 8}, text_config=TOWER | text
    )
    transformers.SiglipModel(config).save_pretrained(folder / "siglip")
    transformers.BertModel(transformers.BertConfig(**TOWER, vocab_size=64)).save_pretrained(
        folder / "words"
    )
    pieces = ["[UNK]", "</s>", *ascii_lowercase, *(f"##{letter}" for letter in ascii_lowercase)]
    tokenizer = Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(pieces)}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    for name in ("siglip", "words"):
        tokenizer.save(str(folder / name / "tokenizer.json"))
    return encoder_config(
        "detr-siglip",
        scene=folder / "siglip",
        word_model=folder / "words",
        detector=TINY / "detector",
        image_size=48,
        scene_size=32,
    )


def tiny_checkpoint(folder):
    config = tiny_config(folder)
    tables = {
        name: unit(torch.randn([SIZES[axis] for axis in axes])) for name, axes in TABLE_AXES.items()
    }
    tables["noun_tokens"] = torch.arange(3, 3 + SIZES["N"])
    decoder, vocabulary = make_decoder(feature_width=2 * SIZES["W"] + 9)
    return Checkpoint(config, decoder, vocabulary, False, {"no_repeat_ngram_size": 3}, tables)
