"""gla-bench"""

import click

from gla.cli.bench_chart import chart
from gla.cli.bench_decoder import decoder
from gla.cli.bench_doctor import doctor
from gla.cli.bench_paper import paper
from gla.cli.bench_parity import parity
from gla.cli.bench_quality import quality
from gla.cli.bench_throughput import throughput
from gla.cli.common import SETTINGS, version_option


@click.group(context_settings=SETTINGS)
@version_option
def main() -> None:
    """Measure gla's speed, agreement and captions, beside its reference and other runtimes."""


main.add_command(chart)
main.add_command(decoder)
main.add_command(doctor)
main.add_command(paper)
main.add_command(parity)
main.add_command(quality)
main.add_command(throughput)

if __name__ == "__main__":
    main()
