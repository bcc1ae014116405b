"""gla-fetch"""

import logging
import shutil
from pathlib import Path

import click

from gla.bundle.manifest import ALL_FILES, GPU_ENCODER
from gla.bundle.reader import open_bundle
from gla.cli.common import PATH, SETTINGS, Command, device_option, version_option
from gla.core.folded import MATRIX_TYPES
from gla.core.outputs import check_target, staged_folder
from gla.core.shipped import MODEL_NAMES
from gla.runtime.settings import Settings
from gla.zoo.bundles import naming_the_remedy
from gla.zoo.choosing import model_bundle

log = logging.getLogger("gla")


@click.command(
    cls=Command,
    context_settings=SETTINGS,
    examples=["gla-fetch", "gla-fetch coco-small --device cuda -o bundle"],
)
@click.argument("model", type=click.Choice(["default", *MODEL_NAMES]), default="default")
@click.option(
    "--precision",
    type=click.Choice(list(MATRIX_TYPES)),
    show_default="int8 for a CPU, fp16 for a GPU",
    help="The precision of the bundle's weights.",
)
@device_option
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="DIR",
    help="Also copy the bundle to this folder, for a container image or an offline machine.",
)
@click.option("--force", is_flag=True, help="Replace a bundle's files in the -o folder.")
@version_option
def main(model: str, precision: str | None, device: str, output: Path | None, force: bool) -> None:
    """Download a shipped model ahead of time, so that gla-caption needs no network.

    This builds the model's bundle (the folder that the runtime loads) in the cache, and prints its
    path. --device cuda builds the bundle for a GPU, even on a machine that has none.
    """
    if output:
        check_target(output, force=force, kind="bundle", contents=ALL_FILES)
    cached = model_bundle(model, precision, Settings(device))
    with naming_the_remedy(cached):
        manifest = open_bundle(cached).manifest
    if output:
        with staged_folder(output, contents=ALL_FILES, force=force) as staging:
            shutil.copytree(cached, staging, dirs_exist_ok=True)
        if manifest.precision == "int8" and GPU_ENCODER not in manifest.files:
            log.info("this bundle runs only on a CPU; gla-fetch --device cuda makes one for a GPU")
    click.echo(output or cached)
