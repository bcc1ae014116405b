"""`make dist`, in a root that holds only glibc and the tarball, and has no network."""

import csv
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import gla
from tests.capi.builds import HERE, run
from tests.capi.installs import build_with_pkg_config
from tests.support.pictures import encoded, picture
from tests.support.stored import BUNDLE, DATA, ROOT, TINY

EXPECTED = json.loads((TINY / "captions.json").read_text())[0]
FUSED = DATA / "format-3" / "fused-int8"
ISOLATED = ["unshare", "--map-root-user", "--net", "--mount"]
KINDS = {"full": "*64.tar.gz", "pixels": "*-pixels.tar.gz"}


class BareRoot:
    def __init__(self, folder, tarball):
        self.folder = folder
        for path in map(Path, run("dpkg-query", "-L", "libc6").stdout.split()):
            if re.search(r"\.so\.\d$", path.name):
                (copy := folder / path.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, copy)
        (folder / "proc").mkdir()
        run("tar", "-xf", tarball, "-C", folder)
        self.prefix = (folder / tarball.name.removesuffix(".tar.gz")).rename(folder / "moved")
        shutil.copytree(BUNDLE, folder / "bundle")
        shutil.copytree(FUSED, folder / "fused")

    def run(self, *command, status=0, **environment):
        # The loader reads /proc to learn where a program is.
        enter = 'mount --rbind /proc "$0/proc" && chroot=$(PATH=$PATH:/usr/sbin command -v chroot)'
        variables = " ".join(f"{name}={value}" for name, value in environment.items())
        script = f'{enter} && exec env -i {variables} "$chroot" "$0" "$@"'
        return run(*ISOLATED, "sh", "-c", script, self.folder, *command, status=status)

    def run_client(self, source, *arguments, **options):
        build_with_pkg_config(self.prefix, source, self.folder / "client")
        return self.run("/client", *arguments, LD_LIBRARY_PATH="/moved/lib", **options)


@pytest.fixture(scope="module")
def roots(release, tmp_path_factory):
    if not shutil.which("dpkg-query") or subprocess.call([*ISOLATED, "true"]):
        pytest.skip("needs dpkg and user namespaces")
    folder = tmp_path_factory.mktemp("dist")
    run("make", "-f", "capi/capi.mk", "dist", f"DIST={folder}")
    return {
        kind: BareRoot(tmp_path_factory.mktemp(kind), *folder.glob(pattern))
        for kind, pattern in KINDS.items()
    }


@pytest.fixture(params=KINDS)
def root(request, roots):
    return roots[request.param]


def test_the_first_releases_client_runs_unchanged(root):
    (root.folder / "pixels").write_bytes(picture(0, (48, 48)).tobytes())
    source = shutil.copytree(HERE / "abi-1", root.folder / "source") / "client.c"
    done = root.run_client(source, "/bundle", "/pixels")
    found = [line.split("|") for line in done.stdout.splitlines()]
    expected = (EXPECTED["text"], pytest.approx(EXPECTED["score"], abs=1e-3))
    assert [(text, float(score)) for text, score in found] == [expected] * 2


def test_the_full_one_captions_files_as_python_does(roots):
    root = roots["full"]
    names = [f"photo.{kind}" for kind in ("jpeg", "png", "webp", "tiff", "gif")]
    for seed, name in enumerate([*names, "photo.avif"]):
        (root.folder / name).write_bytes(encoded(picture(seed), name.split(".")[1]))
    for bundle in ("bundle", "fused"):
        with gla.Captioner(root.folder / bundle, "cpu") as captioner:
            expected = captioner.caption([root.folder / name for name in names])
        done = root.run("/moved/bin/gla_caption", bundle, *names)
        assert (done.stdout.splitlines(), done.stderr) == ([e.text for e in expected], "")
    refused = root.run("/moved/bin/gla_caption", "bundle", "photo.avif", status=1)
    assert "no safe reader for AVIF" in refused.stderr


def test_the_pixels_only_one_is_small_and_refuses_files(roots):
    root = roots["pixels"]
    (root.folder / "photo.png").write_bytes(encoded(picture(0)))
    example = ROOT / "capi" / "examples" / "caption.c"
    done = root.run_client(example, "/bundle", "/photo.png", status=1, LD_DEBUG="files")
    assert "built without libvips; pass pixels" in done.stderr
    loaded = set(re.findall(r"calling init: /moved/\S*/(lib[^/.]+)\.so", done.stderr))
    assert loaded == {"libgla", "libonnxruntime", "libjansson", "libstdc++", "libgcc_s"}
    assert loaded == {path.name.split(".")[0] for path in root.prefix.rglob("*.so*")}


def test_every_library_comes_with_its_licence(root):
    docs = root.prefix / "share" / "doc" / "gla"
    rows = csv.DictReader((docs / "libraries.tsv").read_text().splitlines(), delimiter="\t")
    packages = {row["library"]: row["Debian package"] for row in rows}
    shipped = {path.name for path in (root.prefix / "lib" / "gla").iterdir()}
    assert shipped - set(packages) == {"libonnxruntime.so.1"}
    assert {"libcrypto", "libutf8proc"} < {name.split(".")[0] for name in packages}
    for package in packages.values():
        terms = (docs / "licenses" / package / "copyright").read_text(errors="replace")
        assert "copyright" in terms.lower()
    assert "MIT License" in (docs / "licenses" / "onnxruntime" / "LICENSE").read_text()
    assert (docs / "licenses" / "onnxruntime" / "ThirdPartyNotices.txt").stat().st_size
    assert (docs / "licenses" / "common-licenses" / "GPL-3").stat().st_size
    assert (docs / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    assert re.search(r"needs glibc 2\.\d+ or later", (docs / "README").read_text())


def test_a_client_builds_with_the_cmake_package(root, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        project(client C)
        find_package(gla 0.1 REQUIRED)
        add_executable(client {HERE / "abi-1" / "client.c"})
        target_link_libraries(client gla::gla)
    """)
    run("cmake", "-S", tmp_path, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={root.prefix}")
    run("cmake", "--build", tmp_path)
    # Outside the bare root too, the tarball's libraries are preferred to the system's.
    found = re.findall(r"=> (\S+)", run("ldd", tmp_path / "client").stdout)
    outside = {Path(path).name for path in found if not Path(path).is_relative_to(root.prefix)}
    assert "libc.so.6" in outside
    assert outside <= {"libc.so.6", "libm.so.6", "libresolv.so.2"}
