"""Time captioning through Triton against calling libgla, in turns, on the CPU.

It runs `make serve` itself, so it needs what that needs (docs/serving.md):

    python tools/triton_benchmark.py "$(gla-fetch)" photos/
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from itertools import cycle, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.grpc
import tritonclient.http

from gla.benchmarks.machine import cpu_fact
from gla.benchmarks.sample import shuffled_photos
from gla.benchmarks.speed.timing import pause_for
from gla.errors import GlaError
from gla.parity.libgla import Libgla
from gla.runtime.settings import Settings

ROOT = Path(__file__).parents[1]
CLIENTS = 16
PHOTOS_IN_TURN = 32
SETTINGS = Settings("cpu", batch_size=4)  # the default of libgla and of the backend
LIBGLA, ONE_CALL = "libgla", "libgla, one call"

Route = Callable[[Sequence[Path]], list[str]]  # photos in, captions out


class TritonClient(threading.local):
    """Each thread has a connection of its own, and keeps it."""

    def __init__(self, protocol: Any, port: int) -> None:
        self._protocol = protocol
        self._client = protocol.InferenceServerClient(f"127.0.0.1:{port}")

    def caption(self, paths: Sequence[Path]) -> list[str]:
        photos = self._protocol.InferInput("photo", [len(paths), 1], "BYTES")
        photos.set_data_from_numpy(np.array([[path.read_bytes()] for path in paths], object))
        wanted = [self._protocol.InferRequestedOutput("caption")]
        answer = self._client.infer("gla", [photos], outputs=wanted)
        return [text.decode() for text in answer.as_numpy("caption").flat]


@contextmanager
def serving(bundle: Path, port: int) -> Iterator[None]:
    command = ["make", "serve", f"BUNDLE={bundle.absolute()}", f"PORT={port}"]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log) as server,
    ):
        try:
            while "Started Metrics Service" not in Path(log.name).read_text():
                if server.poll() is not None:
                    raise GlaError(f"make serve failed:\n{Path(log.name).read_text()}")
                time.sleep(0.1)
            yield
        finally:
            server.terminate()


def one_by_one(pool: ThreadPoolExecutor, route: Route, photos: Sequence[Path]) -> list[str]:
    """Each of the pool's threads sends a photo, waits for its caption, and takes the next."""
    return [caption for (caption,) in pool.map(route, ([photo] for photo in photos))]


def take_turns(
    routes: dict[str, Route], work: Iterator[Sequence[Path]], seconds: float
) -> dict[str, list[float]]:
    """The seconds of each route in each round. The order rotates, to spread the machine's drift."""
    times: dict[str, list[float]] = {name: [] for name in routes}
    order, deadline = list(routes), time.perf_counter() + seconds
    for photos in work:
        began, captions = time.perf_counter(), {}
        for name in order:
            time.sleep(pause_for(SETTINGS))
            start = time.perf_counter()
            captions[name] = routes[name](photos)
            times[name].append(time.perf_counter() - start)
        # Batch-mates can change a near-tie, but not most captions.
        for name in order:
            same = sum(a == b for a, b in zip(captions[name], captions[LIBGLA], strict=True))
            if same < len(photos) / 2:
                raise GlaError(f"{name} gives other captions than libgla")
        order = [*order[1:], order[0]]
        if len(times[LIBGLA]) >= 2 and 2 * time.perf_counter() - began > deadline:
            break
    return times


def report_load(times: dict[str, list[float]]) -> None:
    rates = {name: PHOTOS_IN_TURN / statistics.median(each) for name, each in times.items()}
    best = max(rates[LIBGLA], rates[ONE_CALL])
    print(f"\n{CLIENTS} clients, {len(times[LIBGLA])} rounds of {PHOTOS_IN_TURN} photos")
    for name, rate in rates.items():
        low, high = (PHOTOS_IN_TURN / pick(times[name]) for pick in (max, min))
        print(
            f"  {name:17}{rate:8.2f} photos/s ({low:.2f} to {high:.2f}),"
            f" {rate / best:.1%} of libgla's best"
        )


def report_latency(times: dict[str, list[float]]) -> None:
    print(f"\nOne request at a time, {len(times[LIBGLA])} photos")
    for name, each in times.items():
        line = f"  {name:17}{1000 * statistics.median(each):8.1f} ms"
        if name != LIBGLA:
            more = [1000 * (a - b) for a, b in zip(each, times[LIBGLA], strict=True)]
            low, middle, high = statistics.quantiles(more, method="inclusive")
            line += f", {middle:+.1f} ms on the same photo (quartiles {low:+.1f} and {high:+.1f})"
        print(line)


def measure(libgla: Libgla, port: int, photos: Sequence[Path], seconds: float) -> None:
    routes: dict[str, Route] = {
        LIBGLA: libgla.caption,
        "Triton, HTTP": TritonClient(tritonclient.http, port).caption,
        "Triton, gRPC": TritonClient(tritonclient.grpc, port + 1).caption,
    }
    print(f"{libgla.backend} on {SETTINGS.thread_count} threads of {cpu_fact('model name')}")
    turn = list(islice(cycle(photos), PHOTOS_IN_TURN))
    with ThreadPoolExecutor(CLIENTS) as pool:
        busy: dict[str, Route] = {name: partial(one_by_one, pool, r) for name, r in routes.items()}
        for name in routes:  # to warm up, and to connect
            busy[name](turn[:CLIENTS])
            routes[name](turn[:1])
        lone = take_turns(routes, ([photo] for photo in cycle(photos)), 0.3 * seconds)
        loaded = take_turns(busy | {ONE_CALL: libgla.caption}, repeat(turn), 0.7 * seconds)
    report_latency(lone)
    report_load(loaded)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("bundle", type=Path, help="the folder that gla-fetch or gla-export wrote")
    parser.add_argument("photos", type=Path, help="a folder of photos")
    parser.add_argument("--port", type=int, default=8000, help="the PORT of make serve")
    parser.add_argument("--seconds", type=float, default=72, help="roughly how long to measure")
    arguments = parser.parse_args()
    try:
        photos = shuffled_photos(arguments.photos)
        with (
            serving(arguments.bundle, arguments.port),
            closing(Libgla(ROOT / "build/capi/libgla.so", arguments.bundle, SETTINGS)) as libgla,
        ):
            measure(libgla, arguments.port, photos, arguments.seconds)
    except GlaError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
