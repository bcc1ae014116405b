"""The package as users get it, outside the checkout."""

import os
import shutil
import subprocess
import sys
import venv
import zipfile

import pytest

from tests.support.pictures import encoded, picture
from tests.support.stored import BUNDLE, ROOT, run_python

WITHOUT = """
import sys
class Absent:
    def find_spec(name, *_):
        if name in {!r}.split():
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Absent)
"""
NO_NETWORK = "sys.addaudithook(lambda event, _: event.startswith('socket.') and sys.exit(event))\n"


def test_a_bundle_captions_with_no_torch_no_network_and_no_writable_home(tmp_path):
    (home := tmp_path / "home").mkdir()
    (tmp_path / "photo.png").write_bytes(encoded(picture(0)))
    code = WITHOUT.format("torch onnx transformers skimage") + NO_NETWORK
    code += "from gla.cli.caption import main; main()"
    for folder in (home, "/proc/none"):
        places = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "GLA_CACHE_DIR"), folder)
        out, _ = run_python(
            code, tmp_path / "photo.png", "--bundle", BUNDLE, "--device", "cpu", **places
        )
        assert "photo.png\tw" in out
    assert list(home.iterdir()) == []


@pytest.mark.parametrize(
    ("absent", "command", "arguments", "message"),
    [
        ("onnxruntime", "caption", ["x.jpg", "--bundle", BUNDLE], "[cpu] or [gpu] extra"),
        ("onnx", "caption", ["x.jpg"], "onnx, which is not installed; install gla with its [cpu]"),
        ("torch", "export", ["default", "-o", "x"], "[export] extra"),
        ("torch", "train", ["--captions", "c", "--photos", "p", "-o", "x"], "[export] extra"),
        ("uvicorn", "serve", [], "[serve] extra"),
        ("torch", "bench", ["decoder"], "[bench] extra"),
    ],
)
def test_a_missing_extra_is_named(absent, command, arguments, message):
    code = WITHOUT.format(absent) + f"from gla.cli.{command} import main; main()"
    assert message in run_python(code, *arguments, status=1)[1].splitlines()[-1]


@pytest.mark.parametrize("command", [["caption", "x.jpg"], ["export", "default", "-o", "x"]])
def test_asking_for_a_gpu_that_is_not_there_fails_before_any_export(command):
    code = f"from gla.cli.{command[0]} import main; main()"
    _, errors = run_python(
        code, *command[1:], "--device", "cuda", status=1, CUDA_VISIBLE_DEVICES=""
    )
    (line,) = errors.splitlines()
    assert "NVIDIA driver" in line


def test_the_gpu_check_needs_only_what_it_says():
    code = WITHOUT.format("PIL onnx onnxruntime transformers tqdm skimage hypothesis")
    code += "import gla.cli.bench, gla.benchmarks.speed.decoder, pytest\n"
    code += (
        "sys.exit(pytest.main(['--collect-only', '-q', '-p', 'no:hypothesispytest', sys.argv[1]]))"
    )
    out, _ = run_python(code, ROOT / "tests" / "gpu", CI="")
    assert "test_the_papers_shape" in out


def run(*command, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= options.pop("env", {})
    done = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.slow
def test_installs_from_a_wheel_and_from_git_with_no_compiler(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT / "gla", source / "gla", ignore=shutil.ignore_patterns("*.so", "__pycache__")
    )
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], ["commit", "-m", "source"]):
        run(*git, *step, cwd=source)

    run(sys.executable, "-m", "build", "--no-isolation", cwd=source)  # the wheel, from the sdist
    (wheel,) = source.glob("dist/*.whl")
    shipped = zipfile.ZipFile(wheel).namelist()
    assert {
        "gla/zoo/models/coco-small/checkpoint/decoder.safetensors",
        "gla/zoo/models/coco-small/recipe/recipe.json",
        "gla/zoo/models/cat.png",
        "gla/kernels/cuda/device/kernels.cu",
    } < set(shipped)

    venv.create(tmp_path / "venv", with_pip=True)
    programs = tmp_path / "venv" / "bin"
    (tmp_path / "photo.png").write_bytes(encoded(picture(0)))
    caption = [programs / "gla-caption", "photo.png", "--bundle", BUNDLE, "--device", "cpu"]
    run(programs / "pip", "install", f"{wheel}[cpu]")
    compiled = run(*caption, cwd=tmp_path)
    assert "decoder fused-" in compiled.stderr

    assert "torch" not in run(programs / "pip", "list").stdout
    cat = ROOT / "gla" / "zoo" / "models" / "cat.png"
    first = run(programs / "gla-caption", cat, "--model", "coco-small", cwd=tmp_path)
    assert "cat" in first.stdout.split("\t")[1].split()
    assert run(programs / "gla-fetch", "coco-small").stdout.strip() in first.stderr

    reinstall = [
        "install",
        "--force-reinstall",
        "--no-deps",
        "--no-cache-dir",
        f"git+{source.as_uri()}",
    ]
    run(programs / "pip", *reinstall, env={"CC": "/absent", "CXX": "/absent"})
    uncompiled = run(*caption, cwd=tmp_path)
    assert "using the slower ONNX decoder" in uncompiled.stderr
    assert uncompiled.stdout == compiled.stdout
