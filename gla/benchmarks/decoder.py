"""The old name of gla.benchmarks.speed.decoder, until its last importer has moved."""

import sys

from gla.benchmarks.speed import decoder
from gla.benchmarks.speed.decoder import *  # noqa: F403

sys.modules[__name__] = decoder
