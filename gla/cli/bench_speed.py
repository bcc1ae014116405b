"""gla-bench decoder and throughput, and the chart of their results."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click

from gla.benchmarks.speed import ratios, summary
from gla.benchmarks.speed.engines.base import Workload, load_reference
from gla.benchmarks.speed.engines.table import baselines, select
from gla.benchmarks.speed.roofline import int8_peak
from gla.benchmarks.speed.timing import Benchmark, ran
from gla.bundle.reader import Bundle, open_bundle
from gla.cli import bench_output as output
from gla.cli.common import PATH, Command, option_group, threads_option
from gla.cli.encoder_options import Function
from gla.cli.import_options import pop_model_options
from gla.cli.training_options import refuse_given
from gla.core.folded import MATRIX_TYPES
from gla.core.outputs import write_atomically
from gla.core.search import SearchOptions
from gla.errors import GlaError, needing_extra
from gla.runtime.settings import MAX_BATCH, Settings

HEADINGS = {"--engine": "Engines", "--json": "Results", "--help": "Other"}


def batch_option(verb: str, default: str) -> Callable[[Function], Function]:
    return click.option(
        "--batch",
        "batches",
        type=click.IntRange(1, MAX_BATCH),
        multiple=True,
        show_default=default,
        callback=lambda _, __, sizes: tuple(dict.fromkeys(sizes)),
        help=f"{verb} this batch size. Repeat the flag for more.",
    )


def repeats_option(default: int) -> Callable[[Function], Function]:
    text = "How many times to time each engine at each batch size."
    return click.option("--repeats", type=click.IntRange(1), default=default, help=text)


# The arguments of `SpeedRun`.
speed_options = option_group(
    click.option(
        "--engine",
        "engines",
        multiple=True,
        metavar="NAME[:PRECISION]",
        show_default="all",
        help="Time only this engine, such as gla, torch-eager, torch-compile, onnxruntime or "
        "openvino:int8. Repeat the flag for more.",
    ),
    click.option(
        "--precision",
        "precisions",
        type=click.Choice(list(MATRIX_TYPES)),
        multiple=True,
        show_default="all",
        help="Time only this precision; torch-eager, on which speed-ups are based, stays in "
        "the run. Repeat the flag for more.",
    ),
    click.option("--device", default="cpu", metavar="cpu|cuda[:N]", help="The device to run on."),
    threads_option,
    click.option(
        "--prepare",
        is_flag=True,
        help="Only export, calibrate and compile the other runtimes' models into the cache, so "
        "that a later run starts sooner.",
    ),
    output.report_options,
    click.option(
        "--compare",
        "old_file",
        type=PATH,
        metavar="OLD.json",
        help="Exit with status 1 if gla's speed-up over another runtime is lower than in this "
        "earlier --json result.",
    ),
    click.option(
        "--tolerance",
        type=click.IntRange(0, 99),
        default=10,
        help="The percentage by which --compare lets a speed-up fall.",
    ),
)


@dataclass(kw_only=True)
class SpeedRun:
    name: str
    engines: tuple[str, ...]
    precisions: tuple[str, ...]
    device: str
    threads: int | None
    prepare: bool
    json_file: Path | None
    html_file: Path | None
    old_file: Path | None
    tolerance: int

    def __post_init__(self) -> None:
        if self.device == "auto":
            raise click.UsageError("a benchmark names its device: --device cpu or cuda")
        if self.prepare and (self.json_file or self.html_file or self.old_file):
            raise click.UsageError("--prepare times nothing, so it has no result to write")
        self.settings = Settings(self.device, threads=self.threads)
        self._old = ratios.read_result(self.old_file) if self.old_file else {}
        self._about = output.about_run(self.name, self.settings.thread_count, self.settings)

    def run(self, benchmark: Benchmark, batches: Sequence[int]) -> None:
        """Everything is built before anything is timed."""
        result = self._about | benchmark.facts
        if self.old_file:
            ratios.check_comparable(self._old, result, self.old_file)
        engines = select(benchmark.engines, self.engines, self.precisions)
        by_batch = [[(e, benchmark.prepare(e, n)) for e in engines if e.suits(n)] for n in batches]
        rows = [row for prepared in by_batch for _, row in prepared]
        if self.prepare:
            if notes := summary.not_run_notes([row for row in rows if not ran(row)]):
                raise GlaError("; ".join(notes))
            return
        for prepared in by_batch:
            benchmark.measure(prepared)
        result |= {"rows": list(filter(ran, rows)), "not_run": [r for r in rows if not ran(r)]}
        self._finish(result)

    def _finish(self, result: dict[str, Any]) -> None:
        old_rows = self._old.get("rows", [])
        result["comparison"] = list(ratios.compare(old_rows, result["rows"], self.tolerance / 100))
        output.publish(summary.speed_report(result), self.json_file, self.html_file)
        verdicts = [change["verdict"] for change in result["comparison"]]
        if failed := next(filter(ratios.is_ours, result["not_run"]), None):
            raise GlaError(f"{ratios.name_of(failed)} did not run: {failed['reason']}")
        if not result["rows"]:
            raise GlaError("no engine ran")
        if count := verdicts.count("regressed"):
            raise GlaError(
                f"regression: {count} of {len(verdicts)} ratios fell more than "
                f"{self.tolerance}% below those in {self.old_file}"
            )
        if verdicts and "held" not in verdicts:
            raise GlaError(
                f"this run measured none of the ratios in {self.old_file}; take its engines and "
                "batch sizes"
            )


@click.command(
    cls=Command,
    headings={"--bundle": "Workload", **HEADINGS},
    examples=["gla-bench decoder --batch 1 --threads 2 --json result.json"],
)
@click.option(
    "--bundle",
    type=PATH,
    metavar="DIR",
    help="Use the layer sizes of this bundle's decoder, and not the paper's.",
)
@batch_option("Time", "1, 8 and 32, and 256 on a GPU")
@repeats_option(9)
@speed_options
def decoder(bundle: Path | None, batches: tuple[int, ...], repeats: int, **options: Any) -> None:
    """Time the decoder alone, in gla and in other runtimes.

    Each runs a beam search of width 3 for exactly 16 steps, with the same random weights. gla is
    also set against the roofline: the least time that this machine's measured memory bandwidth and
    arithmetic rate allow.
    """
    run = SpeedRun(name="decoder", **options)
    shape = open_bundle(bundle).manifest.decoder if bundle else None
    with needing_extra("bench", "benchmarking"):
        from gla.benchmarks.speed.decoder import decoder_benchmark

    batches = batches or ((1, 8, 32, 256) if run.settings.needs_gpu else (1, 8, 32))
    run.run(decoder_benchmark(shape, run.settings, repeats), batches)


@click.command(
    cls=Command,
    headings={"--photos": "Workload", **HEADINGS, **output.CHECKPOINT_HEADINGS},
    examples=["gla-bench throughput bundle --photos photos/ --checkpoint default"],
)
@click.argument("folders", nargs=-1, required=True, type=PATH, metavar="BUNDLE...")
@output.photos_option
@click.option(
    "--large-photos",
    type=PATH,
    metavar="DIR",
    help="Also compare gla's rate on this folder, such as a camera's JPEGs, with that on --photos.",
)
@output.libgla_option
@batch_option("Time", "1 and 8, and 32 on a GPU")
@click.option(
    "--sample",
    type=click.IntRange(1, 100_000),
    default=16,
    help="How many photos an engine captions in one timed pass, rounded up to whole batches.",
)
@repeats_option(3)
@speed_options
@output.checkpoint_options(required=False)
def throughput(
    folders: tuple[Path, ...],
    photos: Path,
    large_photos: Path | None,
    checkpoint: str | None,
    libgla: Path | None,
    batches: tuple[int, ...],
    sample: int,
    repeats: int,
    **options: Any,
) -> None:
    """Time captioning of photo files, in gla and in other runtimes.

    Give one bundle, or one for each precision of a model. Without --checkpoint, only gla is timed.
    """
    from gla.benchmarks.sample import first_readable, shuffled_photos
    from gla.benchmarks.speed.engines.on_gla import bundle_engines
    from gla.benchmarks.speed.throughput import Throughput, whole_batches

    model_options, run = pop_model_options(options), SpeedRun(name="throughput", **options)
    if not checkpoint:
        refuse_given(["old_file", "prepare", *model_options], "needs --checkpoint")
    settings, bundles = run.settings, list(map(open_bundle, folders))
    work = workload_of(bundles, partial(load_reference, checkpoint or "", model_options))
    batches = batches or ((1, 8, 32) if settings.needs_gpu else (1, 8))
    found, most = shuffled_photos(photos), max(whole_batches(sample, batch) for batch in batches)
    chosen = first_readable(found, most, work.image_size)
    timing, graphs = Throughput(photos=chosen, sample=sample, repeats=repeats), []
    if large_photos:
        timing.large_photos = first_readable(shuffled_photos(large_photos), sample, work.image_size)
    engines = [e for bundle in bundles for e in bundle_engines(bundle, libgla, work, settings)]
    if checkpoint:
        with needing_extra("bench", "the reference"):
            from gla.benchmarks.speed.reference import Reference

            reference = Reference(work, bundles)
            timing.expected = list(map(reference.caption, chosen))
            timing.encoder_operations = reference.encoder_operations()
            graphs = reference.graphs(found)
            timing.int8_peak = 0 if settings.needs_gpu else int8_peak(settings.thread_count)
        engines = baselines("throughput", work, settings) + engines
    facts: dict[str, Any] = {"shape": asdict(work.shape), "search": asdict(work.options)}
    facts |= {"seeded": bundles[0].manifest.untrained, "photos": len(chosen)}
    run.run(Benchmark(facts=facts, engines=engines, graphs=graphs, trial=timing.trial), batches)


def workload_of(bundles: Sequence[Bundle], load_model: Callable[[], Any]) -> Workload:
    """The baselines must run the search that the bundles run by default."""
    options, *others = {SearchOptions.of(bundle.manifest.search_defaults) for bundle in bundles}
    if others or len({bundle.manifest.precision for bundle in bundles}) < len(bundles):
        raise GlaError(
            "the bundles of one run must have the same search defaults and different precisions; "
            "give each a run of its own"
        )
    return Workload(
        shape=bundles[0].manifest.decoder,
        vocabulary=bundles[0].vocabulary,
        options=options,
        load_model=load_model,
        image_size=bundles[0].manifest.image_size,
    )


@click.command(cls=Command, examples=["gla-bench chart result.json --batch 1 -o speed.svg"])
@click.argument("files", nargs=-1, required=True, type=PATH, metavar="RESULT.json...")
@click.option("-o", "--output", "picture", type=PATH, required=True, help="The SVG file to write.")
@batch_option("Draw", "all")
@output.writes("picture")
def chart(files: tuple[Path, ...], picture: Path, batches: tuple[int, ...]) -> None:
    """Draw speed results as an SVG chart.

    Each RESULT.json is the --json file of gla-bench decoder or gla-bench throughput.
    """
    drawn = summary.speed_chart(list(map(ratios.read_result, files)), batches)
    write_atomically(picture, drawn.encode(errors="replace"))
