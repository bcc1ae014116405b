"""What the throughput benchmark's baselines start from."""

from functools import partial

from gla.benchmarks.speed.engines.base import load_reference
from gla.benchmarks.speed.reference import Reference
from gla.bundle.reader import open_bundle
from gla.cli.bench_speed import workload_of


def reference_behind(folder, checkpoint, **options):
    bundles = [open_bundle(folder)]
    work = workload_of(bundles, partial(load_reference, checkpoint, options))
    return work, Reference(work, bundles)
