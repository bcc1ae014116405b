"""Joining a Ray cluster, or starting one that talks to nothing outside this machine."""

import contextlib
import logging
import os
import shlex
import signal
import socket
import sys
from collections.abc import Iterator
from typing import Any

from gla.errors import GlaError, OptionError, needing_extra, one_line

LOCAL = "local"


def check_address(address: str) -> None:
    """Ray itself retries a wrong address for minutes."""
    if address.startswith("ray://"):
        raise OptionError("Ray Data does not run through a ray:// client; use `ray job submit`")
    host, _, port = address.rpartition(":")
    try:
        if host:
            socket.create_connection((host.strip("[]"), port), timeout=10).close()
    except (OSError, UnicodeError) as error:
        raise GlaError(f"cannot join the Ray cluster at {address}: {error}") from error


def import_ray(address: str) -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address == LOCAL:
        # Despite its name, this keeps a node on loopback on any system. It is read at import.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    with needing_extra("ray", "--ray"):
        import ray.data
        from setproctitle import setproctitle
    # Ray names a job by its command line, and fails if a path in that is not UTF-8.
    setproctitle(shlex.join(sys.orig_argv).encode("ascii", "backslashreplace").decode())
    return ray


@contextlib.contextmanager
def ray_session(address: str, **local_options: Any) -> Iterator[Any]:
    """Yields the `ray` module. Ray's logs stay in its own folder."""
    ray = import_ray(address)
    on_terminate = signal.getsignal(signal.SIGTERM)
    # Ray prints news of dead workers to stdout, among the results, and more as it shuts down.
    with contextlib.redirect_stdout(sys.stderr):
        try:
            _connect(ray, address, local_options)
            signal.signal(signal.SIGTERM, on_terminate)  # Ray put its own in
            for handler in logging.getLogger("ray.data").handlers:
                if handler.name == "console":
                    handler.setLevel(logging.CRITICAL)
            yield ray
        finally:
            ray.shutdown()


def _connect(ray: Any, address: str, local_options: dict[str, Any]) -> None:
    from unittest.mock import patch  # slow to import

    options: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
    try:
        if address == LOCAL:
            # Two things would ask cloud metadata services about this machine. One is the search
            # for TPUs. The other is the dashboard's process, which Ray starts even with the
            # dashboard and usage reports off. No setting stops that, so gla has to patch it out.
            options |= {"resources": {"TPU": 0}, "include_dashboard": False}
            with patch("ray._private.node.Node.start_api_server"):
                ray.init(LOCAL, **options, **local_options)
        else:
            ray.init(address, **options)
    except Exception as error:  # Ray raises the bare class too
        action = "start Ray" if address == LOCAL else f"join the Ray cluster at {address}"
        raise GlaError(f"cannot {action}: {one_line(error)}") from error
