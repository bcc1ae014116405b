"""gla-bench throughput --libgla"""

import json

import pytest
from click.testing import CliRunner

import gla
from gla.cli.bench import main
from gla.parity.libgla import Libgla
from gla.runtime.settings import Settings
from tests.support.pictures import encoded, pictures
from tests.support.stored import BUNDLE


@pytest.fixture
def files(tmp_path):
    """Of the encoder's size, so that neither side resizes them."""
    files = [tmp_path / f"{index}.png" for index in range(3)]
    for file, picture in zip(files, pictures(3, (48, 48)), strict=True):
        file.write_bytes(encoded(picture))
    return files


def test_the_engine_gives_pythons_captions_and_the_librarys_errors(release, files, tmp_path):
    library, settings = release / "libgla.so", Settings("cpu", batch_size=2, threads=1)
    engine = Libgla(library, BUNDLE, settings)
    with gla.Captioner(BUNDLE, "cpu") as captioner:
        assert engine.caption(files) == [caption.text for caption in captioner.caption(files)]
        assert engine.backend == f"{captioner.backend.encoder} + {captioner.backend.decoder}"
    files[1].write_bytes(b"no photo")
    with pytest.raises(gla.GlaError, match=r"1\.png: \w"):
        engine.caption(files)
    with pytest.raises(gla.GlaError, match="nowhere"):
        Libgla(library, tmp_path / "nowhere", settings)


def test_it_is_one_more_row(release, files, tmp_path):
    arguments = [BUNDLE, "--photos", tmp_path, "--libgla", release / "libgla.so", "--batch", 2]
    arguments += ["--sample", 2, "--repeats", 1, "--json", tmp_path / "rows.json"]
    result = CliRunner().invoke(main, ["throughput", *map(str, arguments)])
    assert result.exit_code == 0, result.output
    rows = json.loads((tmp_path / "rows.json").read_text())["rows"]
    assert [row["engine"] for row in rows] == ["gla", "libgla"]
