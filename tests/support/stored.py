"""The stored tiny model, and running the package in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
TINY = DATA / "format-1"
BUNDLE = TINY / "bundle-fp32"
KEYWORD_BUNDLE = DATA / "format-4" / "bundle-fp32"  # of tiny.make_keyword_model


def start_python(code, *arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": str(ROOT), **{k: str(v) for k, v in environment.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, status=0):
    """Its stdout and stderr. The time limit only turns a hang into a failure."""
    try:
        out, errors = process.communicate(timeout=900)
    finally:
        process.kill()
    assert process.returncode == status, errors
    return out, errors


def run_python(code, *arguments, status=0, **environment):
    return finish(start_python(code, *arguments, **environment), status)
