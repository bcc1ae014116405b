"""gla-export"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from gla.bundle.reader import Bundle, open_bundle
from gla.cli.common import PATH, SETTINGS, Command, device_option, threads_option, version_option
from gla.cli.import_options import MODEL_HEADINGS, import_options
from gla.core.folded import MATRIX_TYPES
from gla.errors import needing_extra
from gla.parity.tally import describe_check, tightest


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
@click.option("--force", is_flag=True, help="Replace the bundle that is already in the -o folder.")
@click.option(
    "--inspect",
    type=PATH,
    metavar="DIR",
    help="Export nothing, but verify this bundle's checksums and print what it holds.",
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

    The bundle is written only if it passes the parity check, which runs photos through both it and
    the model and compares the results.

    MODEL is a checkpoint folder from gla-train; a state dict (.pt, .pth, .ckpt or .safetensors),
    with --vocabulary; a shipped model's name, or "default"; or "untrained:vgg16-frcnn", the paper's
    architecture with random weights.
    """
    if inspect:
        if checkpoint or output:
            raise click.UsageError("--inspect takes no checkpoint and no -o")
        click.echo(describe(open_bundle(inspect)))
        return
    if not checkpoint or not output:
        raise click.UsageError("give a checkpoint (or 'default') and -o DIR, or --inspect DIR")
    with needing_extra("export", "exporting"):
        from gla.export import export

        export(checkpoint, output, **options)
    click.echo(describe(open_bundle(output)))


def describe(bundle: Bundle) -> str:
    manifest, shape, parity = bundle.manifest, bundle.manifest.decoder, bundle.manifest.parity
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
    for run in parity:
        lines += _parity_lines(run)
    lines += [
        ("file", f"{name}, {(bundle.folder / name).stat().st_size / 1e6:.1f} MB")
        for name in manifest.files
    ]
    return "\n".join(f"{label:<10} {text}" for label, text in lines)


def _parity_lines(run: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Bundles of formats 1 and 2 record only the largest differences."""
    if met := run.get("expected_captions"):
        yield "expected", _expected(met)
    if calibration := run.get("calibration"):
        seen = calibration["also_gated"]
        gated = f"gated on {run['photos']} others"
        if seen:
            gated = f"{seen} of them are among the gate's {run['photos']}; give more --photos"
        yield "int8", f"calibrated on {calibration['photos']} photos; {gated}"
    backends = f"encoder {run['encoder']}; decoders {', '.join(run['decoders'])}"
    same = f"{run['same_captions']} of {run['photos']} captions equal the reference's"
    yield "parity", f"{same} ({backends})"
    for check in tightest(run.get("checks", [])):
        yield "", describe_check(check)
    largest = (f"{stage} {value:.2g}" for stage, value in run["largest_differences"].items())
    yield "", f"largest differences: {', '.join(largest).replace('_', '-')}"
    for skipped in run.get("not_run", []):
        yield "", "not run: {backend}: {reason}".format_map(skipped)


def _expected(met: dict[str, Any]) -> str:
    scores = f" and {met['scores']} scores" if met["scores"] else ""
    text = f"the model gives all {met['captions']} captions{scores} at beam {met['beam_size']}"
    if unseen := met["unseen_exchanges"]:
        text += f"; so it does with {', or '.join(unseen)} exchanged"
    return text
