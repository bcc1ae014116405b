"""The old name of gla.benchmarks.quality.metrics, until its last importer has moved."""

import sys

from gla.benchmarks.quality import metrics
from gla.benchmarks.quality.metrics import *  # noqa: F403

sys.modules[__name__] = metrics
