"""gla-caption"""

import contextlib
import logging
import signal
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click

from gla.bundle.manifest import ALL_FILES
from gla.bundle.reader import Bundle, open_bundle
from gla.cli.caption_options import HEADINGS, CaptionCommand, Flags, caption_options
from gla.cli.common import SETTINGS
from gla.core.outputs import check_output_file, is_stream
from gla.errors import GlaError, OptionError
from gla.jobs.captioning import Task, caption_paths
from gla.jobs.explaining import explained
from gla.jobs.formats import FORMATS, Coco, Parquet
from gla.jobs.inputs import Inputs, PathGroups, claims, spooled
from gla.jobs.job_file import Job
from gla.jobs.model_choice import ModelChoice
from gla.jobs.output import FileOutput, Output, earlier_job
from gla.jobs.parquet import import_pyarrow
from gla.jobs.progress import Progress
from gla.jobs.ray_session import check_address, import_ray
from gla.jobs.rows import Rows, record_of
from gla.jobs.sidecars.library import Sidecars
from gla.runtime.captioner import BundleCaptioner, search_options_of
from gla.runtime.settings import Settings
from gla.zoo.choosing import choose_bundle, named_bundle, open_chosen

log = logging.getLogger("gla")
EXAMPLES = ["gla-caption photo.jpg", "gla-caption photos/ -o captions.jsonl --resume"]


@click.command(cls=CaptionCommand, context_settings=SETTINGS, headings=HEADINGS, examples=EXAMPLES)
@caption_options
def main(**given: Any) -> None:
    """Caption photos: files, folders, object-store URLs, or - for a list of them on stdin.

    A photo that cannot be read is reported and the others are still captioned; the exit status is
    then 1.
    """
    flags = Flags(**given)
    settings = Settings(flags.device, flags.encoder, flags.decoder, flags.batch_size, flags.threads)
    file = Path(flags.output) if flags.output and flags.output != "-" else None
    earlier = earlier_job(file) if file and flags.resume else None
    output = _checked_output(flags, file, flags.format or _default_format(flags, file, earlier))
    if flags.ray:
        check_address(flags.ray)
        import_ray(flags.ray)
    path_list = Path("-") if "-" in flags.paths else flags.files_from
    inputs = Inputs([path for path in flags.paths if path != "-"], path_list, flags.exclude)
    choice = ModelChoice(flags.bundle, flags.model, flags.precision).continuing(earlier)
    progress = Progress()

    with _advising_to_resume(flags, output, progress), contextlib.ExitStack() as stack:
        photos = inputs.groups()
        if flags.ray:
            bundle = open_bundle(choose_bundle(*choice[:3], settings, for_cluster=True))
        else:
            bundle, stages = open_chosen(*choice[:3], settings)
            captioner = stack.enter_context(BundleCaptioner((bundle, stages), settings))
            log.info("running %s", captioner.backend)
        job = _job_of(flags, output, choice, bundle)
        stack.enter_context(output.claimed_for(job))
        task = Task(settings, job.search, details=flags.details or bool(flags.sidecar))
        if flags.ray:
            from gla.jobs.ray_job import caption_on_ray

            caption = partial(caption_on_ray, bundle, task, flags.ray, flags.actors)
        else:
            caption = partial(_caption_here, captioner, task, flags)
        _run(flags, photos, inputs.is_piped, caption, output, progress)

    if output.ledger:
        progress.others["done earlier"] = output.ledger.done_earlier
    summary = progress.summary() + (f"; skipped {inputs.skipped}" if inputs.skipped else "")
    if summary != "1 done, 0 failed":  # one photo needs no count
        log.info("%s", summary)
    if progress.failed:
        sys.exit(1)


def _default_format(flags: Flags, file: Path | None, earlier: Job | None) -> str:
    if earlier and earlier.format in FORMATS:
        return earlier.format
    ending = file.suffix.lower()[1:] if file else ""
    name = {"txt": "text", "tsv": "text", "ndjson": "jsonl"}.get(ending, ending)
    return name if name in FORMATS else "jsonl" if flags.ray or flags.details else "text"


def _checked_output(flags: Flags, file: Path | None, format_name: str) -> Output:
    form = FORMATS[format_name](flags.details)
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


def _job_of(flags: Flags, output: Output, choice: ModelChoice, bundle: Bundle) -> Job:
    manifest, name = bundle.manifest, choice.shipped_name
    if flags.min_confidence is not None and not manifest.confidence:
        raise OptionError(f"{name or bundle.folder} gives no confidence; drop --min-confidence")
    search = search_options_of(bundle, flags.search)
    fingerprint = choice.fingerprint or manifest.fingerprint
    return Job(fingerprint, search, output.format.name, flags.details, name, manifest.precision)


def _caption_here(captioner: BundleCaptioner, task: Task, flags: Flags, photos: PathGroups) -> Rows:
    results = (each for group in photos for each in caption_paths(captioner, group, task.search))
    if flags.explain:
        results = explained(results, flags.explain, captioner.backend, force=flags.force)
    with contextlib.closing(results):
        for path, result in results:
            yield record_of(path, result, details=task.details)


def _run(
    flags: Flags,
    photos: PathGroups,
    is_piped: bool,
    caption: Callable[[PathGroups], Rows],
    output: Output,
    progress: Progress,
) -> None:
    """Leave out the photos that are done, caption the rest, and write their sidecars and rows."""
    is_on_stdout = flags.output in (None, "-", "/dev/stdout")
    among_results = is_on_stdout and sys.stdout is not None and sys.stdout.isatty()
    # A JSON array's line ends only when the next begins, so the bar would erase it.
    has_bar = sys.stderr.isatty() and not (among_results and output.format.separator)
    with contextlib.ExitStack() as stack:
        total, enter = None, stack.enter_context
        if isinstance(output.format, Coco):
            photos = map(partial(output.format.distinct, claim=enter(claims())), photos)
        if output.ledger:
            photos = map(output.ledger.remaining, photos)
        if flags.sidecar:
            sidecars = Sidecars(
                flags.sidecar, progress, force=flags.force, min_confidence=flags.min_confidence
            )
            photos = map(partial(sidecars.remaining, claim=enter(claims())), photos)
        # The bar needs their number, and two photos with one COCO id are refused before any work.
        if (has_bar or isinstance(output.format, Coco)) and not is_piped:
            total, photos = enter(spooled(photos))
        rows = enter(contextlib.closing(caption(photos)))
        counted = progress.counting(sidecars.written(rows) if flags.sidecar else rows)
        if has_bar and total != 0:
            with_bar = progress.with_bar(counted, total, among_results=among_results)
            counted = enter(contextlib.closing(with_bar))
        output.write(counted)


@contextlib.contextmanager
def _advising_to_resume(flags: Flags, output: Output, progress: Progress) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit) as stop:
        remedy = "; pass --resume to continue" if output.can_resume and not flags.sidecar else ""
        log.error("stopped: %s%s", progress, remedy)
        sys.exit(stop.code if isinstance(stop, SystemExit) else 128 + signal.SIGINT)
    except GlaError as error:
        if output.can_resume and not flags.sidecar:
            raise GlaError(f"{error}; --resume continues from here") from error
        raise
