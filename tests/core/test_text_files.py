import codecs
import gzip
import os
import sys
import tracemalloc
from pathlib import Path

import pytest

from gla.core.files import MAX_LINE, read_json, read_lines, read_path_list, read_text
from gla.errors import CheckpointError

READERS = [read_json, read_text, read_lines, read_path_list]
SAVED_AS = {
    "clean": lambda text: text.encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n\n")).encode("utf-8-sig"),
    "trailing spaces": lambda text: text.replace("\n", " \t\n").encode(),
    "no last line feed": lambda text: text.rstrip().encode(),
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(reader, data, name="file"):
        Path(name).write_bytes(data)
        result = reader(Path(name), CheckpointError)
        return list(result) if reader in (read_lines, read_path_list) else result

    return read


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
def test_files_as_people_save_them_read_like_clean_ones(read, saved):
    assert read(read_json, saved('{"a":\n"café"}\n')) == {"a": "café"}
    lines = saved("café au lait\n照片\u2028x\n")
    assert [text for _, text in read(read_lines, lines)] == ["café au lait", "照片\u2028x"]
    assert read(read_path_list, lines) == ["café au lait", "照片\u2028x"]
    assert read(read_path_list, gzip.compress(lines), "file.gz") == ["café au lait", "照片\u2028x"]


def test_lines_keep_their_numbers_and_joined_files_lose_each_bom(read):
    data = codecs.BOM_UTF8 + b"a\r\n\r\n" + codecs.BOM_UTF8 + b"b\r\n"
    assert read(read_lines, data) == [(1, "a"), (3, "b")]
    assert read(read_text, data) == "a\n\nb\n"


@pytest.mark.parametrize("reader", [read_json, read_text, read_lines])
@pytest.mark.parametrize("bom", [b"", codecs.BOM_UTF8])
def test_another_encoding_is_refused_with_its_line(read, reader, bom):
    with pytest.raises(CheckpointError, match=r"^file: line 3 is not UTF-8 \(byte 0xe9\); save"):
        read(reader, bom + '[\r\n"a",\r\n"café"]'.encode("cp1252"))


@pytest.mark.parametrize("reader", [read_text, read_lines, read_path_list])
@pytest.mark.parametrize("data", ["a\nb".encode("utf-16"), b"a\0b\0"])
def test_utf16_and_nul_separators_are_refused_by_name(read, reader, data):
    with pytest.raises(CheckpointError, match="file: line 1 holds a NUL byte, as UTF-16"):
        read(reader, data)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"a": 1,\r\n\r\n "b" 2}', "line 3 column 6"),
        (b"\r\n", "empty"),
        (b"[" * 10**6, "recursion"),
    ],
    ids=["typo", "empty", "deep"],
)
def test_bad_json_is_refused_with_its_cause(read, data, cause):
    with pytest.raises(CheckpointError, match=f"file: not valid JSON: .*{cause}"):
        read(read_json, data)


@pytest.mark.parametrize("reader", READERS)
def test_a_missing_or_cut_file_is_named(read, reader):
    with pytest.raises(CheckpointError, match="missing: No such file"):
        list(reader(Path("missing"), CheckpointError))
    with pytest.raises(CheckpointError, match=r"file\.gz: damaged gzip data"):
        read(reader, gzip.compress(b"[1, 2, 3]")[:-9], "file.gz")


def test_an_endless_line_is_refused(read):
    assert len(read(read_lines, b"a" * (MAX_LINE - 2) + b"\n")) == 1
    with pytest.raises(CheckpointError, match="line 2 is too long"):
        read(read_path_list, b"a\n" + b"a" * MAX_LINE)


def test_a_path_loses_quotes_and_spaces_unless_they_are_its_name(read):
    Path(" spaced ").touch()
    listed = read(read_path_list, b'"my photo.jpg" \n spaced \ncaf\xe9.jpg\ns3://bucket/a.jpg')
    assert listed == ["my photo.jpg", " spaced ", os.fsdecode(b"caf\xe9.jpg"), "s3://bucket/a.jpg"]


def test_stdin_is_streamed(monkeypatch):
    reader, writer = os.pipe()
    os.set_blocking(reader, False)  # so that waiting for more would fail and not hang
    with open(reader) as stdin, open(writer, "wb", buffering=0) as producer:
        monkeypatch.setattr(sys, "stdin", stdin)
        paths = read_path_list(Path("-"), CheckpointError)
        for name in ("first.jpg", "second.jpg"):
            producer.write(name.encode() + b"\r\n")
            assert next(paths) == name
        paths.close()


@pytest.mark.parametrize("reader", [read_json, read_text, read_lines])
@pytest.mark.parametrize("name", ["file", "file.gz"])
def test_too_much_text_is_refused_before_it_is_held(read, monkeypatch, reader, name):
    monkeypatch.setattr("gla.core.files.MAX_TEXT_BYTES", 8_000_000)
    data = b"a,b\n" * 2_000_000 + b"c"
    data = gzip.compress(data, 1) if name.endswith(".gz") else data
    tracemalloc.start()
    with pytest.raises(CheckpointError, match="past the limit of 8 MB"):
        read(reader, data, name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000


def test_the_limit_is_exact_and_holds_for_an_endless_stream(read, monkeypatch):
    monkeypatch.setattr("gla.core.files.MAX_TEXT_BYTES", 4)
    assert read(read_text, b"abcd") == "abcd"
    with pytest.raises(CheckpointError, match="past the limit"):
        read_json(Path("/dev/zero"), CheckpointError)
