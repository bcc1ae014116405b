"""The old name of gla.benchmarks.reports.charts, until its last importer has moved."""

import sys

from gla.benchmarks.reports import charts
from gla.benchmarks.reports.charts import *  # noqa: F403

sys.modules[__name__] = charts
