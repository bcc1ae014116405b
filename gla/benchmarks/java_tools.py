"""The old name of gla.benchmarks.quality.java_tools, until its last importer has moved."""

import sys

from gla.benchmarks.quality import java_tools
from gla.benchmarks.quality.java_tools import *  # noqa: F403

sys.modules[__name__] = java_tools
