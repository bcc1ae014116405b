"""gla-serve"""

import ipaddress
import logging
import os
import socket
from typing import Any

import click

from gla.captioner import Captioner
from gla.cli.common import SETTINGS, Command, version_option
from gla.cli.model_options import CAPTIONER_HEADINGS, captioner_options
from gla.errors import GlaError, OptionError, needing_extra

log = logging.getLogger("gla")


@click.command(
    cls=Command,
    context_settings=SETTINGS,
    headings=CAPTIONER_HEADINGS,
    examples=["gla-serve", "gla-serve --host 0.0.0.0 --allow-host host.docker.internal"],
)
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="The port to listen on.")
@click.option(
    "--allow-host",
    multiple=True,
    metavar="NAME",
    help="Also answer clients that reach this machine by this name. Repeat the flag for more.",
)
@version_option
@captioner_options
def main(
    host: str, port: int, allow_host: tuple[str, ...], search: dict[str, Any], **settings: Any
) -> None:
    """Caption the images that OpenAI's and Ollama's clients send. Prompts are ignored.

    If GLA_API_KEY is set, clients must send it as a bearer token. It must be set for any --host
    that other machines can reach.
    """
    with needing_extra("serve", "gla-serve"):
        from gla.serving.server import Server
    key = os.environ.get("GLA_API_KEY", "").strip()
    with _listen(host, port, has_key=bool(key)) as listener, Captioner(**settings) as captioner:
        server = Server(captioner, search, [host, *allow_host], key)
        name, port = f"[{host}]" if ":" in host else host, listener.getsockname()[1]
        log.info("running %s\nlistening on http://%s:%d", captioner.backend, name, port)
        server.run(listener)


def _listen(host: str, port: int, *, has_key: bool) -> socket.socket:
    try:
        family, *_, address = min(socket.getaddrinfo(host, port))  # IPv4, if it has both
        if not (has_key or ipaddress.ip_address(address[0]).is_loopback):
            raise OptionError(f"other machines can reach {host}, so set GLA_API_KEY")
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise GlaError(f"cannot listen on {host}, port {port}: {error}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # or each reply waits 40 ms
    return listener
