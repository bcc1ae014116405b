"""A user's tensors as the reference decoder. Its shapes come from them."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import get_args

import torch

from gla.errors import CheckpointError, OptionError
from gla.importing.architectures import other_architecture
from gla.importing.misfits import Misfits, Named, shape_text
from gla.importing.names import NameMap, sort_tensors
from gla.model.decoder import AttentionDecoder, DecoderConfig, Rows
from gla.model.state_files import Tensors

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
_WEIGHT_TYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


@dataclass(frozen=True)
class DecoderTraits:
    """What shapes cannot tell."""

    attends_to: Rows = "all"
    image_in_candidate: bool = True
    context_first: bool = False  # layer 2 was fed [context, h1]
    zero_missing_biases: bool = False

    def __post_init__(self) -> None:
        if self.attends_to not in get_args(Rows):
            raise OptionError(f"attends_to must be one of {', '.join(get_args(Rows))}")


def import_decoder(
    tensors: Tensors, name_map: NameMap, traits: DecoderTraits, source: str
) -> tuple[AttentionDecoder, dict[str, Named]]:
    """The decoder, in fp32 and sharing nothing with `tensors`; and the encoder's tensors."""
    misfits = Misfits()
    parts = sort_tensors(tensors, name_map, AXES, misfits)
    found = parts.decoder
    score = found.get("attention_score.weight")
    if score and score.tensor.numel() in score.tensor.shape:  # w may be a row, a column or a vector
        found["attention_score.weight"] = Named(score.name, score.tensor.reshape(1, -1))

    sizes, has_context = _sizes(found, misfits)
    required = _required(found, traits, has_context)
    for name, axes in AXES.items():
        needed = [sizes.get(axis, axis) for axis in axes]
        if name in found:
            misfits.compare(name, found[name], needed)
        elif name in required:
            misfits.missing(name, needed)
    # With nothing but tensors missing, it is this decoder in part.
    is_foreign = misfits.has("left over") or misfits.has("wrong size")
    if is_foreign and (difference := other_architecture(parts.outside_encoder)):
        raise CheckpointError(f"{source} is not a GLA decoder: {difference}")
    _add_notes(misfits, required - found.keys(), parts.encoder)
    misfits.raise_if_any(f"{source} does not fit gla's decoder")
    for named in found.values():
        check_values(named, source)

    widths = sizes["D"], sizes["E"], sizes["H"], sizes.get("A", 1)
    config = DecoderConfig(
        sizes["V"],
        *widths,
        context_width=sizes["C"] if has_context else None,
        attends_to=traits.attends_to,
        image_in_candidate=traits.image_in_candidate,
    )
    return _filled(config, found, traits), parts.encoder


def check_values(named: Named, source: str) -> None:
    name, tensor = named
    if tensor.dtype not in _WEIGHT_TYPES or tensor.is_meta or tensor.layout != torch.strided:
        raise CheckpointError(
            f"{source}: {name} is not plain floating-point data ({tensor.dtype}, {tensor.layout}, "
            f"on {tensor.device}); export the model from before quantising or sharding"
        )
    if not tensor.isfinite().all():
        raise CheckpointError(f"{source}: {name} holds NaN or infinity; training diverged")


def _sizes(found: dict[str, Named], misfits: Misfits) -> tuple[dict[str, int], bool]:
    """Each axis by majority, so that the odd tensor is blamed; and whether there is an Emb."""
    votes: dict[str, Counter[int]] = defaultdict(Counter)
    for name, axes in AXES.items():
        if name in found and found[name].tensor.ndim == len(axes):
            for axis, size in zip(axes, found[name].tensor.shape, strict=True):
                if axis != "4H":
                    votes[axis][size] += 1
                elif size % 4 == 0:
                    votes["H"][size // 4] += 1

    def majorities() -> dict[str, int]:
        return {axis: count.most_common(1)[0][0] for axis, count in votes.items() if count}

    first = majorities()
    if (beside_h1 := first.get("H+C", 0) - first.get("H", 0)) > 0 and "H" in first:
        votes["C"][beside_h1] += 1
    sizes = majorities() | {"1": 1}
    has_context = any(name.startswith("context.") for name in found)
    if not has_context and "C" in sizes and sizes.setdefault("D", sizes["C"]) != sizes["C"]:
        has_context = True
        misfits.note(
            f"{found['lstm2.weight_ih'].name} takes a context {sizes['C']} wide and the features "
            f"are {sizes['D']} wide, so there must be a context layer between them."
        )
    if not has_context and "D" in sizes:
        sizes["C"] = sizes["D"]
    sizes.pop("H+C", None)
    if "H" in sizes:
        sizes["4H"] = 4 * sizes["H"]
        if "C" in sizes:
            sizes["H+C"] = sizes["H"] + sizes["C"]
    return sizes, has_context


def _required(found: dict[str, Named], traits: DecoderTraits, has_context: bool) -> set[str]:
    names = AXES.keys() - {QUERY_BIAS, SCORE_BIAS}
    if QUERY_BIAS in found:
        names.remove("attention_key.bias")
    if not has_context:
        names -= {"context.weight", "context.bias"}
    if traits.attends_to == "global" and not any(name.startswith("attention") for name in found):
        names = {name for name in names if not name.startswith("attention")}
    return {name for name in names if not (traits.zero_missing_biases and ".bias" in name)}


def _add_notes(misfits: Misfits, missing: set[str], encoder: dict[str, Named]) -> None:
    """The likely causes."""
    if missing and all(".bias" in name for name in missing):
        misfits.note("If those layers have bias=False, pass --zero-missing-biases.")
    elif missing and all(name.startswith("attention") for name in missing):
        misfits.note("A model with no attention is exported with --attends-to global.")
    if missing and encoder:
        name, tensor = next(iter(encoder.values()))
        misfits.note(
            f"Taken as the encoder's: {name} {shape_text(tensor.shape)}, {len(encoder)} in all."
        )
    if misfits.has("left over"):
        misfits.note(
            "--name-map renames tensors, gives them to the encoder, or leaves out those that "
            "captioning does not use; --entry picks one of several models in a file."
        )


@torch.no_grad()
def _filled(
    config: DecoderConfig, found: dict[str, Named], traits: DecoderTraits
) -> AttentionDecoder:
    with torch.device("meta"):  # initial weights would take time, and the caller's random numbers
        decoder = AttentionDecoder(config)
    decoder.float().to_empty(device="cpu")
    for name, weight in decoder.named_parameters():
        weight[...] = found[name].tensor if name in found else 0
    if QUERY_BIAS in found:
        decoder.attention_key.bias.add_(found[QUERY_BIAS].tensor.to("cpu", torch.float32))
    if traits.context_first:
        decoder.lstm2.weight_ih.copy_(decoder.lstm2.weight_ih.roll(config.hidden_width, dims=1))
    return decoder.eval()
