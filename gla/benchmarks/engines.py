"""The old name of gla.benchmarks.speed.engines, until its last importer has moved."""

import sys

from gla.benchmarks.speed import engines
from gla.benchmarks.speed.engines import *  # noqa: F403

sys.modules[__name__] = engines
