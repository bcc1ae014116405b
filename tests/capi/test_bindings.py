"""The Go package and the Rust crate: their own tests, on what Python and the header say."""

import json
import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import gla
from gla.version import VERSION
from tests.capi.binding import HEADER, Captioner, ffi, library
from tests.capi.builds import run
from tests.capi.bundles import edit_manifest
from tests.capi.installs import install, libraries_of
from tests.support.pictures import encoded, pictures
from tests.support.stored import BUNDLE, KEYWORD_BUNDLE, ROOT

GO, RUST = ROOT / "capi" / "bindings" / "go", ROOT / "capi" / "bindings" / "rust"
# Each binding's tests spell these out in its own terms.
SEARCHES = {
    "default": {},
    "lengths": {
        "beam_size": 8,
        "n_best": 4,
        "min_length": 3,
        "max_length": 5,
        "length_penalty": 1.5,
    },
    "words": {"prefix": "w7 w9", "banned_words": ["w3", "w30"], "no_repeat_ngram_size": 2},
    "lifted": {"banned_words": []},
}


def line(*values):
    return " ".join(str(v).lower() if isinstance(v, bool) else str(v) for v in values)


def describe(best, size, labels):
    values = [True, *size, *best.keywords]
    for c in (best, *best.alternatives):
        values += [c.text, c.score, bool(c.cut_off), *c.words, *c.tokens, *c.word_scores]
        values += [*c.attention.ravel().tolist(), True, c.confidence]
    for found in best.objects:
        values += [found.label, labels.index(found.label), found.score, *found.box]
    return line(*values)


def layout():
    """Each struct's size, then each field's offset and size, in the header's order."""
    structs = [ffi.typeof(f"struct {name}") for name in ffi.list_types()[1]]
    for struct in sorted(structs, key=lambda s: HEADER.read_text().find(s.cname + " {")):
        if struct.fields:
            yield line(struct.cname.split()[-1], ffi.sizeof(struct))
            yield from (line(name, f.offset, ffi.sizeof(f.type)) for name, f in struct.fields)


@pytest.fixture(scope="module")
def data(release, tmp_path_factory):
    """Two bundles; photos as N.png and N.bgr; Python's results as N.SEARCH; facts of libgla."""
    folder = tmp_path_factory.mktemp("bindings")
    bundle = shutil.copytree(KEYWORD_BUNDLE, folder / "bundle")
    (folder / "earlier").symlink_to(BUNDLE)
    labels = json.loads((bundle / "manifest.json").read_text())["labels"]
    photos = pictures(4, (70, 31))
    with gla.Captioner(bundle, "cpu") as captioner:
        usual = captioner.caption(photos)[0].words[0]
    edit_manifest(bundle, search_defaults={"beam_size": 4, "banned_words": [usual]})
    with gla.Captioner(bundle, "cpu") as captioner:
        for name, options in SEARCHES.items():
            for i, best in enumerate(captioner.caption(photos, **options)):
                (folder / f"{i}.{name}").write_text(describe(best, (70, 31), labels))
    assert len({(folder / f"0.{name}").read_text() for name in SEARCHES}) == len(SEARCHES)
    for i, photo in enumerate(photos):
        (folder / f"{i}.png").write_bytes(encoded(photo))
        (folder / f"{i}.bgr").write_bytes(
            np.pad(photo[..., ::-1], [(0, 0), (0, 2), (0, 0)]).tobytes()
        )

    with Captioner(bundle) as captioner:
        names = [captioner.info[key] for key in ("encoder", "decoder", "precision", "onnxruntime")]
    (folder / "info").write_text(line(VERSION, *names, 48, 1, 3, 7, False, True, True, False))
    (folder / "layout").write_text("\n".join(layout()) + "\n")
    constants = [name for name in dir(library()) if name.startswith("GLA_")]
    lines = sorted(line(name.replace("_", ""), getattr(library(), name)) for name in constants)
    (folder / "constants").write_text("\n".join(lines) + "\n")
    return folder


@pytest.fixture(scope="module")
def environment(release, data, tmp_path_factory):
    libraries = libraries_of(install(release, tmp_path_factory.mktemp("installed")))
    (pythons,) = Path(find_spec("onnxruntime").origin).parent.glob("capi/libonnxruntime.so.*")
    return {
        "PKG_CONFIG_PATH": libraries / "pkgconfig",
        "LD_LIBRARY_PATH": libraries,
        "GLA_ONNXRUNTIME": pythons,
        "GLA_BINDING_DATA": data,
    }


def check_example(command, data, environment):
    photos = [data / "0.png", data / "1.png"]
    with gla.Captioner(data / "bundle", "cpu") as captioner:
        expected = captioner.caption(photos)
    done = run(*command, data / "bundle", *photos, **environment)
    assert done.stdout.splitlines() == [caption.text for caption in expected]
    done = run(*command, "--details", data / "bundle", *photos, **environment)
    assert [row.split("\t") for row in done.stdout.splitlines()] == [
        [caption.text, f"{caption.confidence:.2f}", *caption.keywords] for caption in expected
    ]
    failed = run(*command, data / "bundle", data / "layout", status=1, **environment)
    assert "not one of JPEG" in failed.stderr


def manuals_example(language):
    manual = (ROOT / "docs" / "c-api.md").read_text()
    return re.search(f"```{language}\n(.*?)```", manual, re.DOTALL)[1]


def check_manuals_example(command, folder, data, environment):
    shutil.copytree(data / "bundle", folder / "bundle")
    shutil.copy(data / "0.png", folder / "photo")
    with gla.Captioner(folder / "bundle", "cpu") as captioner:
        (expected,) = captioner.caption([folder / "photo"], beam_size=5)
    assert run("env", "-C", folder, *command, **environment).stdout == expected.text + "\n"


def test_go(data, environment, tmp_path):
    if not shutil.which("go"):
        pytest.skip("needs Go")
    assert run("gofmt", "-l", GO).stdout == ""
    # Go's cache does not notice a changed header or pkg-config file, so it works on a new copy.
    go = ["env", "-C", shutil.copytree(GO, tmp_path / "go"), "go"]
    environment = environment | {"CGO_CFLAGS": "-O0", "GOFLAGS": "-race -buildvcs=false"}
    done = run(*go, "test", "-v", "-count=1", ".", **environment)
    assert done.stdout.count("--- PASS") == (GO / "gla_test.go").read_text().count(
        "*testing.T) {\n"
    )
    run(*go, "build", "-o", tmp_path / "example", "./example", **environment)
    check_example([tmp_path / "example"], data, environment)

    (user := tmp_path / "user").mkdir()
    (user / "main.go").write_text(f"""
        package main
        import ("context"; "fmt"; "os"; "gla")
        func show(ctx context.Context, jpeg []byte) error {{ {manuals_example("go")} return nil }}
        func main() {{ jpeg, _ := os.ReadFile("photo"); show(context.Background(), jpeg) }}
    """)
    edit = ["edit", "-require", "gla@v0.0.0", "-replace", f"gla={tmp_path / 'go'}"]
    for step in (["init", "user"], edit):
        run("env", "-C", user, "go", "mod", *step)
    check_manuals_example(["go", "run", "."], user, data, environment)


def test_rust(data, environment, tmp_path):
    if not shutil.which("cargo"):
        pytest.skip("needs Rust")
    cargo = ["env", "-C", RUST, "cargo"]
    run(*cargo, "fmt", "--check")
    environment = environment | {"CARGO_TARGET_DIR": tmp_path, "RUSTFLAGS": "-D warnings"}
    done = run(*cargo, "test", "--offline", "--locked", **environment)
    written = sum(path.read_text().count("#[test]") for path in RUST.glob("*/*.rs"))
    assert done.stdout.count("... ok") == written + 1  # and the example in lib.rs
    assert f'version = "{VERSION}"' in (RUST / "Cargo.toml").read_text()
    check_example([tmp_path / "debug" / "examples" / "caption"], data, environment)

    user = tmp_path / "user"
    run("cargo", "new", "--vcs", "none", user)
    run("env", "-C", user, "cargo", "add", "--offline", "--path", RUST)
    (user / "src" / "main.rs").write_text(f"""
        fn main() -> Result<(), Box<dyn std::error::Error>> {{
            let jpeg = std::fs::read("photo")?;
            {manuals_example("rust")}
            Ok(())
        }}
    """)
    check_manuals_example(["cargo", "run", "--offline"], user, data, environment)
