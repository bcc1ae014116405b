"""gla-serve's photos a second beside Captioner's, in alternating rounds on one machine.

    python tools/serve_benchmark.py PHOTOS [--bundle DIR]

The clients share the machine with the server, so their cost counts against it.
"""

import base64
import http.client
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import click

import gla


def ask(port: int, body: bytes) -> str:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/api/generate", body)
        return str(json.load(connection.getresponse())["response"])


def compare(ways: dict[str, Callable[[], list[str]]], rounds: int) -> None:
    rates: dict[str, list[float]] = {name: [] for name in ways}
    first, second = (way() for way in ways.values())  # which also warms both up
    if first != second:
        raise click.ClickException("the server's captions are not Captioner's")
    for _ in range(rounds):
        for name, way in ways.items():
            start = time.perf_counter()
            rates[name].append(len(way()) / (time.perf_counter() - start))
    for name, each in rates.items():
        spread = f"{min(each):.2f} to {max(each):.2f}"
        click.echo(f"{name}: {statistics.median(each):.2f} photos a second ({spread})")
    direct, served = map(statistics.median, rates.values())
    click.echo(f"the server gives {served / direct:.1%} of Captioner's rate")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--bundle", help="A bundle to run, and not the default model.")
@click.option("--count", default=160, help="Photos in a round, from FOLDER's .jpg files.")
@click.option("--clients", default=16)
@click.option("--rounds", default=5)
def main(folder: Path, bundle: str | None, count: int, clients: int, rounds: int) -> None:
    if not (paths := sorted(folder.glob("*.jpg"))):
        raise click.UsageError(f"{folder} has no .jpg file")
    photos = [path.read_bytes() for path in itertools.islice(itertools.cycle(paths), count)]
    bodies = [
        json.dumps({"images": [base64.b64encode(photo).decode()], "stream": False}).encode()
        for photo in photos
    ]
    command = [sys.executable, "-c", "from gla.cli.serve import main; main()", "--port", "0"]
    command += ["--bundle", bundle] if bundle else []
    no_key = {**os.environ, "GLA_API_KEY": ""}
    with (
        gla.Captioner(bundle) as captioner,
        ThreadPoolExecutor(clients) as pool,
        subprocess.Popen(command, env=no_key, stderr=subprocess.PIPE, text=True) as server,
    ):
        try:
            assert server.stderr
            address = next(line for line in server.stderr if line.startswith("listening on"))
            ports = itertools.repeat(int(address.rpartition(":")[2]))
            click.echo(f"{captioner.backend}; {count} photos a round, {clients} clients")
            ways = {
                "Captioner": lambda: [caption.text for caption in captioner.caption(photos)],
                "gla-serve": lambda: list(pool.map(ask, ports, bodies)),
            }
            compare(ways, rounds)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
