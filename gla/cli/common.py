"""What all commands share: one-line errors, notices on stderr and the common options."""

import logging
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gla.cli.help_page import HelpCommand
from gla.errors import GlaError, OptionError, naming_lack_of_memory
from gla.runtime.settings import DECODERS, ENCODERS, check_device
from gla.version import VERSION

PATH = click.Path(path_type=Path)
SETTINGS = {"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 100}


class Command(HelpCommand):
    def invoke(self, ctx: click.Context) -> Any:
        log, handler = logging.getLogger("gla"), logging.StreamHandler(sys.stderr)
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        # Leave as on Ctrl-C, so that half-written folders are removed.
        on_terminate = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            with naming_lack_of_memory():
                return super().invoke(ctx)
        except OptionError as error:
            raise click.UsageError(str(error), ctx) from error
        except BrokenPipeError:
            raise  # click ends quietly
        except (GlaError, OSError) as error:
            raise click.ClickException(str(error)) from error
        finally:
            signal.signal(signal.SIGTERM, on_terminate)
            log.removeHandler(handler)


def option_group(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """One decorator that adds all of `options`, in this order."""

    def add_all(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return add_all


def _check_device(_: click.Context, __: click.Parameter, device: str) -> str:
    try:
        return check_device(device)
    except OptionError as error:
        raise click.BadParameter(str(error)) from error


device_option = click.option(
    "--device",
    default="auto",
    metavar="auto|cpu|cuda[:N]",
    callback=_check_device,
    help="The device to run on. auto takes a GPU if one can be used, and otherwise the CPU.",
)
threads_option = click.option(
    "--threads",
    type=click.IntRange(1, 1024),
    metavar="N",
    show_default="all that the process may use",
    help="The number of CPU threads.",
)
version_option = click.version_option(VERSION)
backend_options = option_group(
    click.option(
        "--encoder-backend",
        "encoder",
        type=click.Choice(ENCODERS),
        default="auto",
        help="What runs the encoder. On a GPU: TensorRT, or ONNX Runtime (onnx-cuda). On the CPU: "
        "gla's own int8 kernels (fused), ONNX Runtime (onnx-cpu), or fused where it suits (cpu). "
        "auto is tensorrt on a GPU, and otherwise cpu.",
    ),
    click.option(
        "--decoder-backend",
        "decoder",
        type=click.Choice(DECODERS),
        default="auto",
        help="What runs the decoder: gla's own CPU or CUDA kernels (fused), or ONNX Runtime on the "
        "CPU (onnx). auto is fused, if the install compiled it.",
    ),
)
