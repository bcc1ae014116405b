"""A user's tensors as the reference decoder. Its shapes come from them."""

import statistics
from collections import defaultdict
from dataclasses import dataclass

import torch

from gla.core.folded import ATTENDS_TO
from gla.errors import CheckpointError, OptionError
from gla.importing.architectures import other_architecture
from gla.importing.misfits import Misfits, Named, Weights
from gla.importing.names import NameMap, renamed
from gla.model.decoder import AttentionDecoder, DecoderConfig, Rows
from gla.model.state_files import Tensors, as_float

AXES = {
    "embed.weight": ("V", "E"),
    "lstm1.weight_ih": ("4H", "E"),
    "lstm1.weight_hh": ("4H", "H"),
    "lstm1.bias_ih": ("4H",),
    "lstm1.bias_hh": ("4H",),
    "attention_key.weight": ("A", "D"),
    "attention_key.bias": ("A",),
    "attention_query.weight": ("A", "H"),
    "attention_query.bias": ("A",),
    "attention_score.weight": ("1", "A"),
    "attention_score.bias": ("1",),
    "context.weight": ("C", "D"),
    "context.bias": ("C",),
    "lstm2.weight_ih": ("4H", "H+C"),
    "lstm2.weight_hh": ("4H", "H"),
    "lstm2.bias_ih": ("4H",),
    "lstm2.bias_hh": ("4H",),
    "output.weight": ("V", "H"),
    "output.bias": ("V",),
}
# The reference has neither: the first adds to the key's bias, and the softmax cancels the second.
QUERY_BIAS, SCORE_BIAS = "attention_query.bias", "attention_score.bias"


@dataclass(frozen=True)
class DecoderTraits:
    """What shapes cannot tell."""

    attends_to: Rows = "all"
    image_in_candidate: bool = True
    context_first: bool = False  # layer 2 was fed [context, h1]
    zero_missing_biases: bool = False

    def __post_init__(self) -> None:
        if self.attends_to not in ATTENDS_TO:
            raise OptionError(f"attends_to must be one of {', '.join(ATTENDS_TO)}")


def import_decoder(
    tensors: Tensors, name_map: NameMap, traits: DecoderTraits, source: str
) -> tuple[AttentionDecoder, Weights]:
    """The decoder, in fp32 and sharing nothing with `tensors`; and the encoder's tensors."""
    misfits, found, of_encoder, outside_encoder = Misfits(), Weights(), Weights(), []
    # Any prefix may stand before our names. That is safe because nothing may be left over.
    for theirs, mapped in renamed(tensors, name_map, misfits).items():
        named, parts = Named(theirs, tensors[theirs]), mapped.split(".")
        if "encoder" in parts[:-1]:
            group, ours = of_encoder, ".".join(parts[parts.index("encoder") + 1 :])
        else:
            group, ours = found, ".".join(parts[-2:]).removesuffix("_l0")
            outside_encoder.append(Named(mapped, named.tensor))
        if ours in group:
            misfits.left_over(named, f", since {group[ours].name} is taken as {ours}")
        elif group is of_encoder or ours in AXES:
            group[ours] = named
        else:
            misfits.left_over(named, "" if mapped == theirs else f", mapped to {mapped}")
    score = found.get("attention_score.weight")
    if score and score.tensor.numel() in score.tensor.shape:  # w may be a row, a column or a vector
        found["attention_score.weight"] = Named(score.name, score.tensor.reshape(1, -1))

    sizes = _sizes(found)
    has_emb = sizes.get("C") != sizes.get("D") or any("context." in name for name in found)
    missing = _required(found, traits, has_emb) - found.keys()
    for name, axes in AXES.items():
        if name in found or name in missing:
            misfits.compare(name, found.get(name), [sizes.get(axis, axis) for axis in axes])
    # With nothing but tensors missing, it is this decoder in part.
    is_foreign = misfits.has("left over") or misfits.has("wrong size")
    if is_foreign and (difference := other_architecture(outside_encoder)):
        raise CheckpointError(f"{source} is not a GLA decoder: {difference}")
    _add_notes(misfits, missing, of_encoder)
    misfits.raise_if_any(f"{source} does not fit gla's decoder")

    widths = sizes["D"], sizes["E"], sizes["H"], sizes.get("A", 1), sizes["C"] if has_emb else None
    config = DecoderConfig(sizes["V"], *widths, traits.attends_to, traits.image_in_candidate)
    return _filled(config, {n: as_float(*named) for n, named in found.items()}, traits), of_encoder


def _sizes(found: Weights) -> dict[str, int]:
    """Each axis by majority, so that the odd tensor is blamed."""
    votes: dict[str, list[int]] = defaultdict(list)
    for name, axes in AXES.items():
        if name in found and found[name].tensor.ndim == len(axes):
            for axis, size in zip(axes, found[name].tensor.shape, strict=True):
                votes[axis].append(size)
    sizes = {axis: statistics.mode(each) for axis, each in votes.items()} | {"1": 1}
    if hidden := sizes.get("H"):
        beside_h1 = [size - hidden for size in votes["H+C"] if size > hidden]
        context = statistics.mode(votes["C"] + beside_h1 or [sizes.get("D", 1)])
        sizes |= {"C": context, "4H": 4 * hidden, "H+C": hidden + context}
        sizes.setdefault("D", context)
    return sizes


def _required(found: Weights, traits: DecoderTraits, has_emb: bool) -> set[str]:
    names = AXES.keys() - {QUERY_BIAS, SCORE_BIAS}
    if QUERY_BIAS in found:
        names.remove("attention_key.bias")
    if not has_emb:
        names -= {"context.weight", "context.bias"}
    if traits.attends_to == "global" and not any(name.startswith("attention") for name in found):
        names = {name for name in names if not name.startswith("attention")}
    return {name for name in names if not (traits.zero_missing_biases and ".bias" in name)}


def _add_notes(misfits: Misfits, missing: set[str], of_encoder: Weights) -> None:
    """The likely causes."""
    if missing and all(".bias" in name for name in missing):
        misfits.note("If those layers have bias=False, pass --zero-missing-biases.")
    elif missing and all(name.startswith("attention") for name in missing):
        misfits.note("A model with no attention is exported with --attends-to global.")
    if missing and (first := next(iter(of_encoder.values()), None)):
        misfits.note(f"Taken as the encoder's: {first.name}, {len(of_encoder)} in all.")
    if misfits.has("left over"):
        misfits.note(
            "--name-map renames tensors, gives them to the encoder, or leaves out those that "
            "captioning does not use; --entry picks one of several models in a file."
        )


@torch.no_grad()
def _filled(config: DecoderConfig, found: Tensors, traits: DecoderTraits) -> AttentionDecoder:
    with torch.device("meta"):  # initial weights would take time, and the caller's random numbers
        decoder = AttentionDecoder(config)
    decoder.float().to_empty(device="cpu")
    for name, weight in decoder.named_parameters():
        weight[...] = found.get(name, 0)
    decoder.attention_key.bias.add_(found.get(QUERY_BIAS, 0))
    if traits.context_first:
        decoder.lstm2.weight_ih.copy_(decoder.lstm2.weight_ih.roll(config.hidden_width, dims=1))
    return decoder.eval()
