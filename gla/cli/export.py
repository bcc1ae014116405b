"""gla-export"""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from gla.bundle.reader import Bundle, open_bundle
from gla.cli.common import PATH, SETTINGS, Command, device_option, threads_option, version_option
from gla.cli.import_options import MODEL_HEADINGS, import_options
from gla.core.folded import MATRIX_TYPES
from gla.errors import needing_extra
from gla.parity.tally import NOT_CHECKED, describe_check

Line = tuple[str, str]  # a label and its text


@click.command(
    cls=Command,
    context_settings=SETTINGS,
    headings={
        "--output": "Bundle",
        "--photos": "Parity check",
        **MODEL_HEADINGS,
        "--expect": "Checking against your own code",
        "--version": "Other",
    },
    examples=[
        "gla-export my-model -o bundle --precision int8 --photos photos/",
        "gla-export model.pt -o bundle --vocabulary words.txt --name-map names.json",
        "gla-export --inspect bundle",
    ],
)
@click.argument("checkpoint", required=False, metavar="MODEL")
@click.option("-o", "--output", type=PATH, metavar="DIR", help="The bundle folder to write.")
@click.option(
    "--precision",
    type=click.Choice(list(MATRIX_TYPES)),
    default="fp32",
    help="The precision of the bundle's weights.",
)
@click.option(
    "--cpu-only",
    is_flag=True,
    help="Make an int8 bundle smaller by leaving out its encoder graph for GPUs.",
)
@click.option("--force", is_flag=True, help="Replace the bundle's own files in the -o folder.")
@click.option(
    "--inspect",
    type=PATH,
    metavar="DIR",
    help="Export nothing, but verify this bundle's checksums and print what it holds "
    "and every result of its parity check.",
)
@click.option(
    "--photos",
    type=PATH,
    metavar="DIR",
    show_default="scikit-image's samples",
    help="The photos on which the bundle is compared with the model. For int8, up to half "
    "of them are set aside to calibrate the quantisation.",
)
@click.option(
    "--tensorrt",
    is_flag=True,
    help="Also build the TensorRT engine and compare it with the model. This needs a GPU.",
)
@click.option(
    "--libgla",
    type=PATH,
    metavar="FILE",
    help="Also compare this build of the C library, libgla.so, with the model.",
)
@device_option
@threads_option
@import_options
@version_option
def main(checkpoint: str | None, output: Path | None, inspect: Path | None, **options: Any) -> None:
    """Export a PyTorch model to a bundle, the folder that gla-caption and the C library load.

    The bundle is written only if it passes the parity check, which compares each of its layers with
    the model's and then measures what rounding does to the captions of some photos.

    MODEL is a checkpoint folder from gla-train; a state dict (.pt, .pth, .ckpt or .safetensors),
    with --vocabulary; a shipped model's name, or "default"; or "untrained:vgg16-frcnn", the paper's
    architecture with random weights.
    """
    if inspect:
        if checkpoint or output:
            raise click.UsageError("--inspect takes no checkpoint and no -o")
        bundle = open_bundle(inspect)
        _print([*_contents(bundle), *_results(bundle), *_verdict(bundle)])
        return
    if not checkpoint or not output:
        raise click.UsageError("give a checkpoint (or 'default') and -o DIR, or --inspect DIR")
    with needing_extra("export", "exporting"):
        from gla.export import export

        export(checkpoint, output, **options)
    _print(_verdict(open_bundle(output)))


def _print(lines: Iterable[Line]) -> None:
    for label, text in lines:
        click.echo(f"{label:<10} {text}".replace("\n", "\n" + " " * 13))


def _contents(bundle: Bundle) -> list[Line]:
    manifest, shape = bundle.manifest, bundle.manifest.decoder
    size = manifest.image_size
    lines = [
        ("bundle", f"{bundle.folder} (format {manifest.format_version}, checksums verified)"),
        ("precision", manifest.precision),
        (
            "encoder",
            f"{manifest.encoder}, image_size {size}, {shape.features} features "
            f"{shape.feature_width} wide, {len(manifest.labels)} labels",
        ),
        (
            "decoder",
            f"{shape.words} words, embedding {shape.embedding_width}, hidden {shape.hidden_width}, "
            f"attention {shape.attention_width}, context {shape.context_width or 'not embedded'}",
        ),
        ("made with", ", ".join(f"{tool} {version}" for tool, version in manifest.tools.items())),
    ]
    if manifest.untrained:
        lines.insert(1, ("untrained", "the weights are seeded, so the captions mean nothing"))
    if manifest.search_defaults:
        options = manifest.search_defaults.items()
        lines.append(("search", ", ".join(f"{name} {value!r}" for name, value in options)))
    return lines + [
        ("file", f"{name}, {(bundle.folder / name).stat().st_size / 1e6:.1f} MB")
        for name in manifest.files
    ]


def _results(bundle: Bundle) -> Iterator[Line]:
    """Bundles from before format 4 are shown by their largest differences."""
    for run in bundle.manifest.parity:
        decoders = run.get("decoders") or [run["decoder"]]
        yield "back end", f"{run['encoder']} + {', '.join(decoders)}: {_same(run)}"
        for stage, value in run.get("largest_differences", {}).items():
            yield "", f"largest difference in {stage.replace('_', '-')}: {value:.2g}"
    for run in bundle.manifest.parity[:1]:
        for subject, checks in itertools.groupby(run.get("results", []), lambda c: c["subject"]):
            yield "checked", "\n".join([subject, *map(describe_check, checks)])
        for skipped in run.get("not_run", []):
            yield "not run", "{backend}: {reason}".format_map(skipped)


def _verdict(bundle: Bundle) -> Iterator[Line]:
    for run in bundle.manifest.parity[:1]:
        results = run.get("results", [])
        layers = "each layer is the model's; " if results else ""
        yield "passed", f"{layers}{_same(run)} in {bundle.manifest.precision}"
        if met := run.get("expected_captions"):
            yield "expected", _expected(met)
        if calibration := run.get("calibration"):
            yield "int8", f"calibrated on {calibration['photos']} photos"
        if unchecked := {c["what"]: 0 for c in results if c["result"] == NOT_CHECKED}:
            yield "warning", f"not checked, since the sample is too small: {', '.join(unchecked)}"
        yield from (("warning", warning) for warning in run.get("warnings", []))


def _same(run: dict[str, Any]) -> str:
    return f"{run['same_captions']} of {run['photos']} captions equal the reference's"


def _expected(met: dict[str, Any]) -> str:
    scores = f" and {met['scores']} scores" if met["scores"] else ""
    text = f"the model gives all {met['captions']} captions{scores} at beam {met['beam_size']}"
    if unseen := met["unseen_exchanges"]:
        text += f"; so it does with {', or '.join(unseen)} exchanged"
    return text
