"""gla-export"""

from pathlib import Path
from typing import Any

import click

from gla.bundle.reader import Bundle, open_bundle
from gla.cli.common import PATH, SETTINGS, Command, device_option, version_option
from gla.cli.import_options import import_options
from gla.core.folded import MATRIX_TYPES
from gla.errors import needing_extra


@click.command(cls=Command, context_settings=SETTINGS)
@click.argument("checkpoint", required=False, metavar="MODEL")
@click.option("-o", "--output", type=PATH, metavar="DIR", help="The bundle folder to write.")
@click.option(
    "--precision", type=click.Choice(list(MATRIX_TYPES)), default="fp32", help="Of the weights."
)
@click.option(
    "--photos",
    type=PATH,
    metavar="DIR",
    show_default="scikit-image's samples",
    help="Photos for the parity check.",
)
@click.option("--tensorrt", is_flag=True, help="Build and check the engine now; needs a GPU.")
@device_option
@click.option("--force", is_flag=True, help="Replace an existing bundle.")
@click.option(
    "--inspect", type=PATH, metavar="DIR", help="Verify a bundle and print what it holds."
)
@import_options
@version_option
def main(checkpoint: str | None, output: Path | None, inspect: Path | None, **options: Any) -> None:
    """Export a model to a bundle, if the bundle's captions prove to match the model's.

    MODEL is a checkpoint folder; a state dict (.pt, .pth, .ckpt or .safetensors), with
    --vocabulary; "default"; or "untrained:vgg16-frcnn", the paper's shape with seeded weights.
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
    for run in parity:
        if met := run.get("expected_captions"):
            lines.append(("expected", _expected(met)))
        lines.append(
            (
                "parity",
                f"{run['same_captions']} of {run['photos']} captions equal the reference's "
                f"(encoder {run['encoder']}; decoders {', '.join(run['decoders'])})",
            )
        )
        if share := run["limits"].get("stray_objects"):
            strays = f"{run['stray_objects']} of {run['objects']}"
            lines.append(("", f"stray objects: {strays} (limit {share:.0%})"))
        for stage, difference in run["largest_differences"].items():
            name, limit = stage.replace("_", "-"), run["limits"][stage]
            lines.append(("", f"{name}: at most {difference:.2g} (limit {limit:g})"))
    lines += [
        ("file", f"{name}, {(bundle.folder / name).stat().st_size / 1e6:.1f} MB")
        for name in manifest.files
    ]
    return "\n".join(f"{label:<10} {text}" for label, text in lines)


def _expected(met: dict[str, Any]) -> str:
    scores = f" and {met['scores']} scores" if met["scores"] else ""
    text = f"the model gives all {met['captions']} captions{scores} at beam {met['beam_size']}"
    if unseen := met["unseen_exchanges"]:
        text += f"; so it does with {', or '.join(unseen)} exchanged"
    return text
