"""gla-caption's flags, and which of them go together."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from gla.cli.common import PATH, Command, option_group, version_option
from gla.cli.model_options import CAPTIONER_HEADINGS, captioner_options
from gla.errors import OptionError
from gla.jobs.formats import FORMATS
from gla.jobs.ray_session import LOCAL
from gla.jobs.sidecars.library import KINDS
from gla.jobs.stores import is_url

_RAY_ADDRESS = re.compile(r"auto|local|ray://.*|[^/]+:[0-9]+")
_ANY_PATH = click.Path(readable=False)
HEADINGS = {"--files-from": "Input", "-o": "Output", **CAPTIONER_HEADINGS, "--version": "Other"}
caption_options = option_group(
    click.argument("paths", nargs=-1, type=_ANY_PATH, metavar="PHOTO_OR_FOLDER..."),
    click.option(
        "--files-from",
        type=PATH,
        metavar="FILE",
        help="Caption the photos that this file lists, one path or URL a line; - reads stdin.",
    ),
    click.option(
        "--exclude",
        multiple=True,
        metavar="GLOB",
        help="In folders, skip the files and folders whose path ends with this pattern, such "
        "as thumbs, 2019/drafts or '*.png'. Repeat the flag for more patterns.",
    ),
    click.option(
        "-o",
        "--output",
        type=_ANY_PATH,
        metavar="FILE",
        help="Write the results to this file, and not to stdout.",
    ),
    click.option(
        "--format",
        type=click.Choice(list(FORMATS)),
        show_default="what the -o file's name ends with; or else text, or jsonl with --details or "
        "--ray",
        help="The format of the results.",
    ),
    click.option(
        "--details",
        is_flag=True,
        help="Add each photo's keywords and confidence. In jsonl, json and parquet, also add the "
        "detected objects, each word's log-probability and the runner-up captions.",
    ),
    click.option(
        "--sidecar",
        type=click.Choice(list(KINDS)),
        help="Also write each caption beside its photo, as photo.txt or photo.jpg.xmp. Photos "
        "that are done are skipped, and nothing that a person wrote is replaced.",
    ),
    click.option(
        "--min-confidence",
        type=click.FloatRange(0, 1),
        metavar="X",
        help="Write no sidecar for a photo whose caption has a lower confidence than this.",
    ),
    click.option(
        "--explain",
        type=PATH,
        metavar="PAGE",
        help="Also write an HTML page that shows which objects the decoder attended to for "
        "each word.",
    ),
    click.option(
        "--resume",
        is_flag=True,
        help="Continue the -o file: caption the photos that it lacks, that failed or that have "
        "changed.",
    ),
    click.option(
        "--force",
        is_flag=True,
        help="Replace an existing -o file or --explain page. In sidecars, replace the captions "
        "and keywords that gla wrote and nobody has edited.",
    ),
    captioner_options,
    click.option(
        "--ray",
        metavar="[ADDRESS]",
        help="Run on Ray. ADDRESS is a cluster's HOST:PORT, or auto for the cluster that this "
        "machine belongs to. With no address, use $RAY_ADDRESS, or else start a local "
        "cluster.",
    ),
    click.option(
        "--actors",
        type=click.IntRange(1),
        show_default="as many as fit",
        help="With --ray, how many workers caption at once. Each gets --threads CPUs.",
    ),
    version_option,
)


@dataclass(frozen=True, kw_only=True)
class Flags:
    """What `caption_options` give."""

    paths: tuple[str, ...]
    files_from: Path | None
    exclude: tuple[str, ...]
    output: str | None
    format: str | None
    details: bool
    sidecar: str | None
    min_confidence: float | None
    explain: Path | None
    resume: bool
    force: bool
    model: str | None
    precision: str | None
    bundle: Path | None
    search: dict[str, Any]
    device: str
    encoder: str
    decoder: str
    batch_size: int | None
    threads: int | None
    ray: str | None
    actors: int | None

    def __post_init__(self) -> None:
        page, output = self.explain, self.output
        for is_wrong, message in (
            (not (self.paths or self.files_from), "name a photo or a folder, or pass --files-from"),
            ("-" in self.paths and self.files_from, "- and --files-from are two lists; pass one"),
            (self.resume and self.force, "--resume keeps the output and --force replaces it"),
            (self.ray == "", "--ray= needs an address"),
            (self.actors and not self.ray, "--actors needs --ray"),
            (self.ray and ":" in self.device, "Ray chooses each actor's GPU; pass --device cuda"),
            (page and self.ray, "--explain runs in one process; leave out --ray"),
            (page and self.resume, "--explain would miss the photos that --resume skips"),
            (
                page and output and page.resolve() == Path(output).resolve(),
                "--explain and -o name the same file",
            ),
            (output and is_url(output), "-o names a local file; upload it afterwards"),
            (self.sidecar and self.resume, "--sidecar resumes by itself; leave out --resume"),
            (self.sidecar and any(map(is_url, self.paths)), "--sidecar needs local photos"),
            (
                self.min_confidence is not None and not self.sidecar,
                "--min-confidence needs --sidecar",
            ),
            (math.isnan(self.min_confidence or 0), "--min-confidence must be from 0 to 1"),
        ):
            if is_wrong:
                raise OptionError(message)


class CaptionCommand(Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """In `--ray photos/` the folder is no address, though click would take it for one."""
        args = list(args)
        for index, (word, following) in enumerate(zip(args, [*args[1:], ""], strict=False)):
            if word == "--":
                break
            if word == "--ray" and not _RAY_ADDRESS.fullmatch(following):
                args[index] = f"--ray={os.environ.get('RAY_ADDRESS') or LOCAL}"
        return super().parse_args(ctx, args)
