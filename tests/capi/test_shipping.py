"""The library as it is installed, and the programs that users build on it."""

import json
import re
import shutil

import pytest

from tests.capi.binding import HEADER
from tests.capi.builds import HERE, cmake_setting, run
from tests.capi.installs import build_with_pkg_config, install, libraries_of
from tests.support.pictures import encoded, picture
from tests.support.stored import BUNDLE, ROOT, TINY

EXAMPLE = ROOT / "capi" / "examples" / "caption.c"
EXPECTED = json.loads((TINY / "captions.json").read_text())


@pytest.fixture(scope="module")
def prefix(release, tmp_path_factory):
    return install(release, tmp_path_factory.mktemp("installed"))


@pytest.fixture(scope="module")
def libraries(prefix):
    return libraries_of(prefix)


@pytest.fixture
def build_client(prefix, tmp_path):
    return lambda source: build_with_pkg_config(prefix, source, tmp_path / "client")


@pytest.fixture
def photos(tmp_path):
    paths = [tmp_path / f"写真 {seed}.png" for seed in range(2)]
    for seed, path in enumerate(paths):
        path.write_bytes(encoded(picture(seed, (48, 48))))
    return paths


def test_the_example_prints_a_line_for_each_photo(release, photos, tmp_path):
    assert len(EXAMPLE.read_text().splitlines()) < 60
    done = run(release / "gla_caption", BUNDLE, *photos)
    assert (done.stdout.splitlines(), done.stderr) == ([e["text"] for e in EXPECTED[:2]], "")

    (tmp_path / "empty").touch()
    bad = [tmp_path / "absent", tmp_path, EXAMPLE, tmp_path / "empty"]
    done = run(release / "gla_caption", BUNDLE, *bad, photos[0], status=1)
    assert done.stdout.splitlines() == ["", "", "", "", EXPECTED[0]["text"]]
    causes = ["No such file", "Is a directory", "not one of JPEG", "the file is empty"]
    for line, path, cause in zip(done.stderr.splitlines(), bad, causes, strict=True):
        assert line.startswith(f"{path}: {cause}")
    assert "usage" in run(release / "gla_caption", status=2).stderr


def test_a_strict_c99_client_builds_with_pkg_config(build_client, libraries, photos, tmp_path):
    client = build_client(shutil.copy(EXAMPLE, tmp_path))
    done = run(client, BUNDLE, photos[0], LD_LIBRARY_PATH=libraries, LD_DEBUG="files")
    assert done.stdout == EXPECTED[0]["text"] + "\n"
    assert f"calling init: {libraries}/gla/libonnxruntime.so.1" in done.stderr
    assert "libpython" not in done.stderr
    assert "python" not in run("ldd", client, LD_LIBRARY_PATH=libraries).stdout.lower()


def test_the_first_releases_client_runs_unchanged(build_client, libraries, tmp_path):
    client = build_client(shutil.copytree(HERE / "abi-1", tmp_path / "source") / "client.c")
    (tmp_path / "pixels").write_bytes(picture(0, (48, 48)).tobytes())
    lines = run(client, BUNDLE, tmp_path / "pixels", LD_LIBRARY_PATH=libraries).stdout.splitlines()
    found = [(text, float(score)) for text, score in (line.split("|") for line in lines)]
    assert found == [(EXPECTED[0]["text"], pytest.approx(EXPECTED[0]["score"], abs=1e-3))] * 2


def test_a_cpp_client_builds_with_the_cmake_package_and_the_headers_example_runs(
    prefix, photos, tmp_path
):
    example = re.search(r"\n \*\n(.*?)\n \*\n \* Threads", HEADER.read_text(), re.DOTALL)[1]
    example = re.sub(r"(?m)^ \*", "", example).replace('"bundle"', f'"{BUNDLE}"')
    (tmp_path / "main.cpp").write_text(f"""
        #include <gla.h>
        #include <stdio.h>
        int main(int, char** argv) {{
          static char jpeg[65536];
          size_t jpeg_size = fread(jpeg, 1, sizeof jpeg, fopen(argv[1], "rb"));
          {example}
        }}
    """)
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.18)
        project(client CXX)
        find_package(gla 0.1 REQUIRED)
        add_executable(client main.cpp)
        target_link_libraries(client gla::gla)
    """)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build" / "client", photos[0]).stdout == EXPECTED[0]["text"] + "\n"


def test_the_manuals_example_runs(build_client, libraries, photos, tmp_path):
    manual = (ROOT / "docs" / "c-api.md").read_text()
    example = re.search(r"```c\n(.*?)```", manual, re.DOTALL)[1]
    (tmp_path / "main.c").write_text(f"""
        #include <gla.h>
        #include <stdio.h>
        int main(int argc, char** argv) {{
          static char frame[640 * 480 * 3], jpeg[65536];
          size_t frame_size = sizeof frame;
          size_t jpeg_size = fread(jpeg, 1, sizeof jpeg, fopen(argv[argc - 1], "rb"));
          gla_captioner* captioner;
          gla_open(argv[1], NULL, &captioner, NULL);
          {example}
        }}
    """)
    done = run(build_client(tmp_path / "main.c"), BUNDLE, photos[0], LD_LIBRARY_PATH=libraries)
    assert (len(re.findall(r"(?m)^w\d+ ", done.stdout)), done.stderr) == (2, "")


def test_it_exports_the_headers_functions_and_nothing_else(libraries):
    library = libraries / "libgla.so"
    exported = run("nm", "-D", "--defined-only", "-j", library).stdout.split()
    assert set(exported) == set(re.findall(r"(?m)^\w.* (gla_\w+)\(", HEADER.read_text()))
    dynamic = run("readelf", "-d", library).stdout
    assert "soname: [libgla.so.1]" in dynamic
    assert not re.search("python|cuda|onnx", dynamic)
    assert re.findall(r"PATH.*\[(.*)\]", dynamic) == ["$ORIGIN/gla"]


def test_an_install_refers_to_nothing_of_the_builders(release, prefix):
    places = [cmake_setting(release, "ONNXRUNTIME_ROOT"), str(ROOT)]
    for path in prefix.rglob("*"):
        assert path.resolve().is_relative_to(prefix)
        assert path.is_dir() or not [
            place for place in places if place.encode() in path.read_bytes()
        ]


def test_it_has_no_way_to_print_or_to_end_the_process(libraries):
    listed = run("nm", "-D", "--undefined-only", "-j", libraries / "libgla.so").stdout
    used = {symbol.partition("@")[0] for symbol in listed.split()}
    assert "dlopen" in used
    printing = {"stdout", "stderr", "printf", "puts", "perror", "_ZSt4cout", "_ZSt4cerr"}
    assert not used & {*printing, "exit", "_exit", "abort", "__assert_fail"}


def test_cmake_links_the_gpu_providers_and_deletes_only_its_own_links(release, tmp_path):
    (libraries := tmp_path / "release" / "lib").mkdir(parents=True)
    names = {"libonnxruntime.so.1", "libonnxruntime_providers_cuda.so"}
    for name in names:
        (libraries / name).touch()
    (libraries.parent / "include").symlink_to(cmake_setting(release, "onnxruntime_include"))
    # With the checkout as the build folder, gla/ is the Python package.
    (links := tmp_path / "build" / "gla").mkdir(parents=True)
    (links / "version.py").touch()
    configure = ["cmake", "-S", "capi", "-B", links.parent, "-DGLA_WITH_CUDA=OFF"]
    run(*configure, f"-DONNXRUNTIME_ROOT={libraries.parent}")
    assert {path.name for path in links.iterdir()} == {*names, "version.py"}
    run(*configure, "-DGLA_COPY_ONNXRUNTIME=OFF")
    assert [path.name for path in links.iterdir()] == ["version.py"]
