"""gla-caption"""

import contextlib
import itertools
import logging
import signal
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import click

from gla.bundle.manifest import ALL_FILES
from gla.bundle.reader import open_bundle, read_manifest
from gla.captioner import Captioner
from gla.cli.caption_options import HEADINGS, CaptionCommand, Flags, caption_options
from gla.cli.common import SETTINGS
from gla.core.outputs import check_output_file, is_stream
from gla.core.search import SearchOptions
from gla.errors import GlaError, OptionError
from gla.jobs.captioning import caption_paths
from gla.jobs.explaining import explained
from gla.jobs.formats import FORMATS, Coco, Format, Parquet
from gla.jobs.inputs import Inputs, PathGroups, claims, spooled
from gla.jobs.job_file import Job, JobFile
from gla.jobs.model_choice import ModelChoice
from gla.jobs.output import FileOutput, Output
from gla.jobs.parquet import import_pyarrow
from gla.jobs.progress import Progress
from gla.jobs.ray_actor import Task
from gla.jobs.ray_job import caption_on_ray
from gla.jobs.ray_session import check_address, import_ray
from gla.jobs.rows import DETAILS, Record, record_of
from gla.jobs.sidecars.library import Sidecars
from gla.runtime.captioner import search_options_of
from gla.runtime.settings import Settings
from gla.zoo.choosing import choose_bundle, named_bundle

log = logging.getLogger("gla")
Captioning: TypeAlias = Callable[[PathGroups], Generator[Record, None, None]]


class OpenModel(NamedTuple):
    fingerprint: str
    precision: str
    search: SearchOptions
    caption: Captioning


@click.command(
    cls=CaptionCommand,
    context_settings=SETTINGS,
    headings=HEADINGS,
    examples=[
        "gla-caption photo.jpg",
        "gla-caption photos/ -o captions.jsonl --resume",
    ],
)
@caption_options
def main(**given: Any) -> None:
    """Caption photos: files, folders, object-store URLs, or - for a list of them on stdin.

    A photo that cannot be read is reported and the others are still captioned; the exit status is
    then 1.
    """
    flags = Flags(**given)
    settings = Settings(flags.device, flags.encoder, flags.decoder, flags.batch_size, flags.threads)
    file = Path(flags.output) if flags.output and flags.output != "-" else None
    form = FORMATS[flags.format or _default_format(flags, file)](flags.details)
    destination = _checked_destination(flags, file, form)
    if flags.ray:
        check_address(flags.ray)
        import_ray(flags.ray)

    path_list = Path("-") if "-" in flags.paths else flags.files_from
    inputs = Inputs([path for path in flags.paths if path != "-"], path_list, flags.exclude)
    photos = inputs.groups()
    with contextlib.ExitStack() as stack:
        if isinstance(form, Coco):
            photos = map(partial(form.distinct, claim=stack.enter_context(claims())), photos)
            if not inputs.is_piped:  # so that a clash is refused before any work
                _, photos = stack.enter_context(spooled(photos))
        asked = ModelChoice(flags.bundle, flags.model, flags.precision)
        choice = asked.continuing(destination.earlier_job())
        if flags.min_confidence is not None:
            _check_gives_confidence(flags, choice, settings)
        if flags.ray:
            model = _on_ray(flags, choice, settings, flags.ray)
        else:
            model = stack.enter_context(_in_this_process(flags, choice, settings))
        fingerprint, name = choice.fingerprint or model.fingerprint, choice.shipped_name
        job = Job(fingerprint, model.search, form.name, flags.details, name, model.precision)
        stack.enter_context(destination.claimed_for(job))
        progress = _run(flags, form, inputs, photos, model.caption, destination)
    if progress.failed:
        sys.exit(1)


def _default_format(flags: Flags, file: Path | None) -> str:
    earlier = JobFile(file).job() if file and flags.resume and file.is_file() else None
    if earlier and earlier.format in FORMATS:
        return earlier.format
    ending = file.suffix.lower()[1:] if file else ""
    name = {"txt": "text", "tsv": "text", "ndjson": "jsonl"}.get(ending, ending)
    return name if name in FORMATS else "jsonl" if flags.ray or flags.details else "text"


def _checked_destination(flags: Flags, file: Path | None, form: Format) -> Output:
    inputs: list[object] = [*flags.paths, flags.files_from]
    if bundle := named_bundle(flags.bundle, flags.model):
        inputs += [bundle / name for name in ALL_FILES]
    if flags.explain:
        check_output_file(flags.explain, force=flags.force, inputs=inputs)
    if isinstance(form, Parquet):
        import_pyarrow()
    if file is None or is_stream(file):
        if flags.resume or isinstance(form, Parquet):
            option = "--resume" if flags.resume else "--format parquet"
            raise OptionError(f"{option} needs -o with a regular file")
        return Output(file, form)
    remedy = "pass --resume to continue it, or --force to replace it"
    if flags.force or flags.resume:
        remedy = ""
    elif flags.sidecar:
        remedy = "name another file, or pass --force to replace it and caption every photo again"
    return FileOutput(file, form, resume=flags.resume, inputs=inputs, remedy=remedy)


def _check_gives_confidence(flags: Flags, choice: ModelChoice, settings: Settings) -> None:
    folder = choose_bundle(*choice[:3], settings, for_cluster=bool(flags.ray))
    if not read_manifest(folder).confidence:
        raise OptionError(
            f"{choice.shipped_name or folder} gives no confidence; choose another model, or leave "
            "out --min-confidence"
        )


def _on_ray(flags: Flags, choice: ModelChoice, settings: Settings, address: str) -> OpenModel:
    def caption(photos: PathGroups) -> Generator[Record, None, None]:
        paths = itertools.chain.from_iterable(photos)
        return caption_on_ray(paths, bundle, task, address, flags.actors)

    folder = choose_bundle(
        choice.bundle, choice.model, choice.precision, settings, for_cluster=True
    )
    bundle = open_bundle(folder)
    task = Task(settings, search_options_of(bundle, flags.search), flags.needs_details)
    return OpenModel(bundle.manifest.fingerprint, bundle.manifest.precision, task.search, caption)


@contextlib.contextmanager
def _in_this_process(flags: Flags, choice: ModelChoice, settings: Settings) -> Iterator[OpenModel]:
    def caption(photos: PathGroups) -> Generator[Record, None, None]:
        results = (result for group in photos for result in caption_paths(captioner, group, search))
        if flags.explain:
            results = explained(results, flags.explain, captioner.backend, force=flags.force)
        with contextlib.closing(results):
            for path, result in results:
                yield record_of(path, result, details=flags.needs_details)

    with Captioner(
        choice.bundle, model=choice.model, precision=choice.precision, **asdict(settings)
    ) as captioner:
        search = captioner.search_options(**flags.search)
        log.info("running %s", captioner.backend)
        yield OpenModel(captioner.fingerprint, captioner.backend.precision, search, caption)


def _run(
    flags: Flags,
    form: Format,
    inputs: Inputs,
    photos: PathGroups,
    caption: Captioning,
    destination: Output,
) -> Progress:
    is_on_stdout = flags.output in (None, "-", "/dev/stdout")
    among_results = is_on_stdout and sys.stdout is not None and sys.stdout.isatty()
    # A JSON array's line ends only when the next begins, so the bar would erase it.
    has_bar = sys.stderr.isatty() and not (among_results and form.separator)
    progress, total, sidecars = Progress(), None, None
    try:
        with contextlib.ExitStack() as stack:
            photos = map(destination.remaining, photos)
            if flags.sidecar:
                sidecars = Sidecars(
                    flags.sidecar,
                    stack.enter_context(claims()),
                    progress.fail,
                    force=flags.force,
                    min_confidence=flags.min_confidence,
                )
                photos = map(sidecars.remaining, photos)
            if (has_bar or isinstance(form, Coco)) and not inputs.is_piped:
                total, photos = stack.enter_context(spooled(photos))
            rows: Iterable[Record] = stack.enter_context(contextlib.closing(caption(photos)))
            if sidecars:
                rows = sidecars.written(rows)
            if sidecars and not flags.details:
                rows = ({name: row[name] for name in row if name not in DETAILS} for row in rows)
            rows = progress.counting(rows)
            if has_bar and total != 0:
                with_bar = progress.with_bar(rows, total, among_results=among_results)
                rows = stack.enter_context(contextlib.closing(with_bar))
            destination.write(iter(rows))
    except (KeyboardInterrupt, SystemExit) as stop:
        remedy = "; pass --resume to continue" if destination.can_resume and not sidecars else ""
        log.error("stopped: %s%s", progress, remedy)
        sys.exit(stop.code if isinstance(stop, SystemExit) else 128 + signal.SIGINT)
    except GlaError as error:
        if destination.can_resume and not sidecars:
            raise GlaError(f"{error}; --resume continues from here") from error
        raise
    notes = [
        destination.summary(),
        sidecars.summary() if sidecars else "",
        f"skipped {inputs.skipped}" if inputs.skipped else "",
    ]
    if (progress.done, progress.failed) != (1, 0) or any(notes):  # one photo needs no count
        log.info("%s", "; ".join(filter(None, [str(progress), *notes])))
    return progress
