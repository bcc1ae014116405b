"""Stand-ins for machines: Linux namespaces on a bridge that has no route to anywhere else."""

import os
import subprocess
import sys

import psutil

from tests.support.stored import ROOT

BRIDGE = "10.0.0.1"
_OWN_PROCESSES = ["--pid", "--fork", "--mount-proc", "--kill-child"]  # they end with the first
_PRIVATE = "/dev/shm"  # each node mounts its own


def isolate():
    """Starts this program again inside a network of its own, and there makes the bridge."""
    if os.environ.get("GLA_TEST_ISOLATED") != "1":
        unshare = ["unshare", "--map-root-user", "--net", *_OWN_PROCESSES]
        marked = {**os.environ, "GLA_TEST_ISOLATED": "1", "PYTHONPATH": str(ROOT)}
        os.execvpe("unshare", [*unshare, sys.executable, *sys.orig_argv[1:]], marked)
    assert os.getpid() == 1
    _ip("link set lo up", "link add name switch type bridge", "link set switch up")
    _ip(f"address add {BRIDGE}/24 dev switch")


def _ip(*commands, prefix=()):
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Node:
    """Has its own address, processes, home, cache and temporary folder, and cannot see `hidden`."""

    def __init__(self, number, hidden=()):
        self.address, self._cable = f"10.0.0.{number}", f"cable{number}"
        mounts = 'for each; do mount -t tmpfs none "$each" || exit; done; echo; exec sleep infinity'
        command = ["unshare", "--net", *_OWN_PROCESSES, "sh", "-c", mounts, "sh", _PRIVATE, *hidden]
        self._keeper = subprocess.Popen(command, stdout=subprocess.PIPE)
        assert self._keeper.stdout.readline()
        (self._first,) = psutil.Process(self._keeper.pid).children()
        self._enter = ["nsenter", f"--target={self._first.pid}", "--net", "--mount", "--pid"]
        _ip(
            f"link add name {self._cable} type veth peer name eth0 netns {self._first.pid}",
            f"link set {self._cable} master switch up",
        )
        up = ("link set lo up", "link set eth0 up")
        _ip(*up, f"address add {self.address}/24 dev eth0", prefix=self._enter)

    def python(self, code, *arguments, folder="/", **streams):
        places = dict.fromkeys(("HOME", "TMPDIR", "RAY_TMPDIR", "GLA_CACHE_DIR"), _PRIVATE)
        command = ["env", f"--chdir={folder}", sys.executable, "-c", code, *map(str, arguments)]
        return subprocess.Popen(
            [*self._enter, *command], env={**os.environ, **places}, text=True, **streams
        )

    def kill(self):
        """As when the power goes: no other node is told that its connections have closed."""
        _ip(f"link set {self._cable} down")
        self._keeper.kill()
        self._keeper.wait()
