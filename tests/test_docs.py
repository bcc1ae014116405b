"""The links and command lines of every page, and the README's examples."""

import json
import re
import shlex
import shutil
from pathlib import Path

import click
import pytest

from gla.bundle.reader import open_bundle
from gla.bundle.writer import seal
from gla.core import shipped
from tests.support.commands import check_line
from tests.support.doc_pages import blocks_of, run_command
from tests.support.pictures import encoded, pictures
from tests.support.stored import ROOT

README = ROOT / "README.md"
PAGES = [README, ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
COMMAND_LINE = re.compile(
    r"(?:^\$?|[|&;(]) *(?:\w+=\S* +)*(?:\S*/bin/)?"  # where a shell expects a command
    r"""(gla-[a-z]+(?: +(?:"[^"\n]*"|'[^'\n]*'|[^\s"'#|&;>)])+)*)""",
    re.M,
)


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors_of(page):
    """As GitHub names them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose_of(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield link


def command_lines(text):
    return [shlex.split(line) for line in COMMAND_LINE.findall(text.replace("\\\n", " "))]


def shell_text(page):
    return "".join(text for language, _, text in blocks_of(page) if language in ("sh", "console"))


def wrong_lines(page):
    spans = [" ".join(span.split()) for span in re.findall("`([^`]+)`", prose_of(page))]
    in_prose = command_lines("\n".join(spans))
    for words in command_lines(shell_text(page)) + in_prose:
        try:
            check_line(words)
        except click.UsageError as error:
            # A sentence may name a flag without its value.
            if not (words in in_prose and isinstance(error, click.BadOptionUsage)):
                yield f"{shlex.join(words)}: {error.format_message()}"


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    assert list(broken_links(page)) == []


@each_page
def test_command_lines_have_only_flags_that_exist(page):
    assert list(wrong_lines(page)) == []


def test_mistakes_in_a_page_are_found(tmp_path):
    (page := tmp_path / "page.md").write_text(
        "# The `first` one's\n[a](#the-first-ones) [b](page.md#second) [c](absent.md)\n"
        "`gla-train --init` and `gla-train\n--start`\n"
        "```sh\n# Second\nls | gla-caption - \\\n  --quick  # --comment\n"
        "docker run gla-image --rm\n$ A=1 gla-fetch -o\n```\n"
    )
    assert list(broken_links(page)) == ["page.md#second", "absent.md"]
    wrong = [line.partition(":")[0] for line in wrong_lines(page)]
    assert wrong == ["gla-caption - --quick", "gla-fetch -o", "gla-train --start"]


@pytest.fixture
def readers_folder(checkpoint_folder, bundle_copy, tmp_path, monkeypatch):
    """The files that the README names. The tiny model stands in for the default one."""
    manifest = open_bundle(bundle_copy).manifest
    vocabulary = json.loads((bundle_copy / "vocabulary.json").read_text())
    vocabulary["words"][3:6] = "a", "photo", "of"
    (bundle_copy / "vocabulary.json").write_text(json.dumps(vocabulary))
    seal(bundle_copy, manifest)
    monkeypatch.setenv("GLA_BUNDLE", str(bundle_copy))
    shutil.copytree(checkpoint_folder, tmp_path / "models" / shipped.DEFAULT_MODEL / "checkpoint")
    monkeypatch.setattr(shipped, "_MODELS", tmp_path / "models")

    (tmp_path / "clone").mkdir()
    monkeypatch.chdir(tmp_path / "clone")
    names = ["gla/zoo/models/cat.png", "first.jpg", "second.jpg", "photos/1.jpg", "photos/2.jpg"]
    for name, pixels in zip(names, pictures(len(names)), strict=True):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(encoded(pixels, "JPEG"))
    Path("products.csv").write_text("file,caption\n1.jpg,a red mug\n2.jpg,a blue mug\n")


def test_the_readmes_python_runs(readers_folder, capsys):
    for language, _, text in blocks_of(README):
        if language == "python":
            exec(text, {})
    assert [line[:10] for line in capsys.readouterr().out.splitlines()] == ["a photo of"] * 2


@pytest.mark.slow
def test_the_readmes_commands_run(readers_folder):
    for words in command_lines(shell_text(README)):
        if words[0] == "gla-serve":  # which never returns; tests/serving runs it
            continue
        result = run_command(*words)
        assert result.exit_code == 0, result.stderr
    assert len(Path("captions.jsonl").read_text().splitlines()) == 2
    assert Path("photos/1.jpg.xmp").is_file()
    exported = open_bundle("bundle")
    assert (exported.manifest.precision, "mug" in exported.vocabulary.words) == ("int8", True)
