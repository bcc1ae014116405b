"""`make wheel`: a manylinux wheel, installed and run where no program at all can be found."""

import re
import shutil
import sys
from importlib.util import find_spec

import gla
from tests.capi.builds import run
from tests.support.pictures import encoded, picture
from tests.support.stored import BUNDLE, ROOT

SOURCES = ["pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"]


def test_the_wheel_installs_with_no_compiler_and_runs_the_fused_kernels(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "gla", source / "gla", ignore=shutil.ignore_patterns("*.so", "__py*__"))
    for name in SOURCES:
        shutil.copy(ROOT / name, source)
    # The checkout already has compiled kernels, and setup.py skips what is newer than its source.
    (compiled := tmp_path / "compiled" / "gla" / "kernels").mkdir(parents=True)
    run("touch", "-d", "tomorrow", shutil.copy(find_spec("gla.kernels._native").origin, compiled))
    (settings := tmp_path / "setup.cfg").write_text(f"[build]\nbuild_lib={tmp_path / 'compiled'}")
    tools = [f"PYTHON={sys.executable}", f"WHEEL_TOOLS={ROOT / 'build' / 'wheel-tools' / 'bin'}"]
    make = ["make", "-C", source, "-f", ROOT / "capi" / "capi.mk", *tools]
    run(*make, "wheel", DIST_EXTRA_CONFIG=settings, PYTHONPATH="")
    (wheel,) = (source / "dist").iterdir()
    assert re.fullmatch(r"gla_caption-[\d.]+-cp311-abi3-manylinux_2_\d+_\S+\.whl", wheel.name)

    installed = tmp_path / "installed"
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile"]
    run(*pip, "--target", installed, wheel, PATH="")
    (kernels,) = installed.rglob("*.so*")
    assert "PATH" not in run("readelf", "-d", kernels).stdout

    (photo := tmp_path / "photo.png").write_bytes(encoded(picture(0)))
    caption = [installed / "bin" / "gla-caption", photo, "--bundle", BUNDLE, "--device", "cpu"]
    done = run(*caption, PATH="", PYTHONPATH=installed, LD_DEBUG="files")
    assert f"calling init: {kernels}" in done.stderr
    assert "decoder fused-" in done.stderr
    with gla.Captioner(BUNDLE, "cpu") as captioner:
        assert done.stdout == f"{photo}\t{captioner.caption([photo])[0].text}\n"
