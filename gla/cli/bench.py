"""gla-bench"""

import click

from gla.cli.bench_doctor import doctor
from gla.cli.bench_paper import paper
from gla.cli.bench_parity import parity
from gla.cli.bench_quality import quality
from gla.cli.bench_speed import chart, decoder, throughput
from gla.cli.common import SETTINGS, version_option
from gla.cli.help_page import HelpGroup


@click.group(
    cls=HelpGroup,
    commands=[chart, decoder, doctor, paper, parity, quality, throughput],
    context_settings=SETTINGS,
    examples=["gla-bench doctor", "gla-bench throughput --help"],
)
@version_option
def main() -> None:
    """Measure gla's speed, its agreement with PyTorch and the quality of its captions."""


if __name__ == "__main__":
    main()
