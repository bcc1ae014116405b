"""The old name of gla.benchmarks.reports.report, until its last importer has moved."""

import sys

from gla.benchmarks.reports import report
from gla.benchmarks.reports.report import *  # noqa: F403

sys.modules[__name__] = report
