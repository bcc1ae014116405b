"""Running gla-caption on the tiny bundle, in this process or in one of its own."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from click.testing import CliRunner

from gla.bundle.manifest import FORMAT_VERSION
from gla.bundle.reader import open_bundle
from gla.bundle.writer import seal
from gla.cli.caption import main
from tests.support.pictures import encoded, picture
from tests.support.stored import BUNDLE, ROOT

COMMON = ["--bundle", str(BUNDLE), "--device", "cpu"]


def caption(*arguments, **options):
    return CliRunner().invoke(
        main, [*COMMON, *map(str, arguments)], catch_exceptions=False, **options
    )


def start_caption(*arguments, prelude="", **options):
    """Its three streams are text pipes, unless `options` say otherwise."""
    # A shell's background job starts with Ctrl-C ignored.
    interruptible = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    code = f"{interruptible}\n{prelude}\nfrom gla.cli.caption import main; main()"
    return subprocess.Popen(
        [sys.executable, "-c", code, *COMMON, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        text=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options,
    )


def save_photos(folder, count, size=lambda _: (64, 40)):
    Path(folder).mkdir(exist_ok=True)
    names = [f"{folder}/{number:04}.png" for number in range(count)]
    for number, name in enumerate(names):
        Path(name).write_bytes(encoded(picture(number, size(number)), compress_level=1))
    return names


def files_in(folder):
    """Each file's bytes, time and inode, so that writing it again shows too."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {
        str(path): (path.read_bytes(), path.stat().st_mtime_ns, path.stat().st_ino)
        for path in files
    }


def reseal(folder, **changes):
    seal(folder, replace(open_bundle(folder).manifest, format_version=FORMAT_VERSION, **changes))
    return folder
