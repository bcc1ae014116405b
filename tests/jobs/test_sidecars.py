import errno
import json
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import gla
from gla.jobs.sidecars import library, xmp
from gla.runtime import batches
from tests.support.captioning import caption, save_photos, start_caption
from tests.support.doc_pages import blocks_of, run_command
from tests.support.pictures import encoded, picture
from tests.support.stored import BUNDLE, ROOT, finish

needs_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")
RDF = 'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"'
DC = "http://purl.org/dc/elements/1.1/"
RATED = 'rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4" xmp:Label="a&#xA;b"'
# Laid out as other programs do. What is between « and » is what must go.
OTHERS = {
    "elements": f"""\ufeff<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>\r
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF {RDF}>\r
 <rdf:Description {RATED} xmp:Nickname=">" xmlns:dc="{DC}"><!-- <dc:subject/> -->«\r
  <dc:subject><rdf:Bag><rdf:li>old</rdf:li></rdf:Bag></dc:subject >»\r
  <dc:creator><rdf:Seq><rdf:li>写真家 &amp; Co</rdf:li></rdf:Seq></dc:creator>\r
 </rdf:Description>\r
 <rdf:Description rdf:about="" xmlns:d="{DC}">«<d:description><rdf:Alt>
  <rdf:li xml:lang="de">alt</rdf:li></rdf:Alt></d:description>»</rdf:Description>
</rdf:RDF></x:xmpmeta>   \n<?xpacket end="w"?>""",
    "attributes": f"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF {RDF} xmlns:dc="{DC}">
<rdf:Description {RATED}« dc:description='"old"'» dc:format="image/png"/></rdf:RDF></x:xmpmeta>""",
    "empty and nested": f"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF {RDF} xmlns:dc="{DC}">
<rdf:Description {RATED}>«<dc:subject/>»<m:Pantry xmlns:m="http://ns.adobe.com/xap/1.0/mm/">
<rdf:Bag><rdf:li><rdf:Description><dc:subject/></rdf:Description></rdf:li></rdf:Bag></m:Pantry>
</rdf:Description></rdf:RDF></x:xmpmeta>""",
}


def tags_of(path):
    (tags,) = json.loads(
        subprocess.check_output(["exiftool", "-json", "-XMP:all", "-Warning", path])
    )
    subjects = tags.get("Subject", [])
    return tags | {"Subject": subjects if isinstance(subjects, list) else [subjects]}


def expected(photo):
    result = gla.Captioner(BUNDLE, "cpu").caption(photo)
    return result.text, list(dict.fromkeys(found.label for found in result.objects))


def contents(folder="photos"):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_each_photo_gets_a_text_file_and_nothing_else_changes(names):
    Path(names.pop()).write_bytes(b"damaged")
    before, plain = contents(), caption("photos", "--format", "jsonl").stdout
    result = caption("photos", "--sidecar", "txt", "--format", "jsonl")
    assert (result.exit_code, result.stdout) == (1, plain)
    records = list(map(json.loads, plain.splitlines()))[:5]
    texts = {r["path"].replace(".png", ".txt"): f"{r['caption']}\n".encode() for r in records}
    assert contents() == before | texts


@pytest.mark.parametrize(("kind", "sidecar"), [("txt", "0001.txt"), ("xmp", "0001.png.xmp")])
def test_a_sidecar_that_exists_is_counted_and_its_photo_is_not_read(
    names, kind, sidecar, monkeypatch
):
    Path("photos", sidecar).write_text("mine")
    result = caption("photos", "--sidecar", kind)
    assert "5 done, 0 failed; 1 had a sidecar" in result.stderr
    assert Path("photos", sidecar).read_text() == "mine"
    monkeypatch.delattr(batches, "load_pixels")
    before, again = contents(), caption("photos", "--sidecar", kind)
    assert (again.exit_code, contents()) == (0, before)
    assert "0 done, 0 failed; 6 had a sidecar" in again.stderr


def test_force_replaces_only_the_text_that_gla_wrote(names):
    caption(*names[:2], "--sidecar", "txt", "--max-length", 1)
    Path("photos/0001.txt").write_text("edited\n")
    Path("photos/0002.txt").symlink_to("0002.png")
    Path("photos/0003.txt").write_text("\n".join(names[:4]))
    before = contents()
    result = caption("--files-from", "photos/0003.txt", "--sidecar", "txt", "--force")
    assert "1 done, 0 failed; 3 had a sidecar, which gla did not write" in result.stderr
    new = {"photos/0000.txt": f"{expected(names[0])[0]}\n".encode()}
    assert before != contents() == before | new


def test_photos_that_would_share_a_sidecar_are_reported_every_time(names):
    shutil.copy(names[1], "photos/0000.tif")
    Path("alias").symlink_to("photos")
    for _ in range(2):
        result = caption(names[0], "alias/0000.tif", "alias/0000.png", "--sidecar", "txt")
        assert "alias/0000.tif: it would share alias/0000.txt with 0000.png" in result.stderr
        assert (result.exit_code, result.stderr.count("Error")) == (1, 1)
    assert Path("photos/0000.txt").read_text() == f"{expected(names[0])[0]}\n"
    assert caption("photos", "--sidecar", "xmp").exit_code == 0


def test_a_photo_that_can_have_no_sidecar_fails_alone(names):
    long, odd = shutil.copy(names[0], "x" * 255), shutil.copy(names[0], "photo.txt")
    listed = "\n".join([long, odd, "absent.png", "s3://bucket/a.png", names[0]])
    result = caption("-", "--sidecar", "txt", "--force", input=listed)
    assert result.stderr.endswith("1 done, 4 failed\n")
    assert Path(odd).read_bytes() == Path(names[0]).read_bytes()


def test_a_full_disk_stops_the_job(names, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "")

    monkeypatch.setattr(library, "write_atomically", fail)
    errors = caption("photos", "--sidecar", "txt").stderr.splitlines()[1:]
    assert errors == ["Error: cannot write photos/0000.txt: No space left on device"]


@needs_exiftool
def test_exiftool_reads_any_text_back():
    text, subjects = 'a <b> & "c" ]]> 猫\x07', ["</rdf:li>", "hot dog"]
    Path("a.xmp").write_bytes(xmp.with_fields(xmp.EMPTY, text, subjects))
    tags = tags_of("a.xmp")
    assert (tags["Description"], tags["Subject"]) == (text.replace("\x07", " "), subjects)
    assert "Warning" not in tags


@needs_exiftool
@pytest.mark.parametrize("layout", OTHERS)
def test_force_changes_only_the_two_fields_of_an_xmp_file(names, layout):
    sidecar, parts = Path(f"{names[0]}.xmp"), OTHERS[layout].replace("»", "«").split("«")
    sidecar.write_bytes("".join(parts).encode())
    sidecar.chmod(0o640)
    before = {name: tag for name, tag in tags_of(sidecar).items() if name != "Description-de"}
    assert caption(names[0], "--sidecar", "xmp", "--force").exit_code == 0
    text, labels = expected(names[0])
    assert labels
    assert tags_of(sidecar) == before | {"Description": text, "Subject": labels}

    written = sidecar.read_bytes()
    start, end = written.index(b"\n   <dc:description"), written.index(b"</dc:subject>") + 13
    rest = (written[:start] + written[end:]).replace(b">\n  </rdf:Description>", b"/>")
    assert rest.decode() == "".join(parts[::2])
    caption(names[0], "--sidecar", "xmp", "--force")
    assert (sidecar.read_bytes(), sidecar.stat().st_mode & 0o777) == (written, 0o640)


@pytest.mark.parametrize(
    "other",
    [
        b"my notes",
        xmp.EMPTY[:-20],
        b"<svg/>",
        xmp.EMPTY.decode().replace("UTF-8", "UTF-16").encode("utf-16"),
        xmp.EMPTY.replace(b"?>", b'?><!DOCTYPE x [<!ENTITY a "b">]>'),
        encoded(picture(0)),
    ],
    ids=["text", "cut", "other XML", "UTF-16", "DOCTYPE", "photo"],
)
def test_force_leaves_a_file_that_it_cannot_edit(names, other):
    Path(f"{names[0]}.xmp").write_bytes(other)
    result = caption(*names[:2], "--sidecar", "xmp", "--force")
    assert f"{names[0]}.xmp is left as it is, since it" in result.stderr
    assert result.stderr.endswith("1 done, 1 failed\n")
    assert Path(f"{names[0]}.xmp").read_bytes() == other


@needs_exiftool
def test_the_walk_through_runs_as_written(monkeypatch):
    monkeypatch.setenv("GLA_BUNDLE", str(BUNDLE))
    os.makedirs("Pictures/2024")
    (left_out,) = save_photos("Pictures/2024/exports", 1)
    Path(cat := "Pictures/2024/cat.jpg").write_bytes(encoded(picture(0), "JPEG"))
    printed = ""
    for language, _, block in blocks_of(ROOT / "docs/sidecars.md"):
        assert language == "sh"
        words = shlex.split(block)
        if words[0] == "exiftool":
            printed += subprocess.check_output(words, text=True)
        else:
            assert run_command(*words).exit_code == 0
    text, labels = expected(cat)
    assert [line.partition(": ")[2] for line in printed.splitlines()] == [text, ", ".join(labels)]
    assert Path("Pictures/2024/cat.txt").read_text() == f"{text}\n"
    assert not Path(f"{left_out}.xmp").exists()
    assert json.loads(Path("library.jsonl").read_text())["objects"][0]["label"] == labels[0]


@pytest.mark.slow
def test_ten_times_the_photos_keep_no_more_objects_alive():
    """All but the model, whose memory test_streaming.py holds flat."""
    prelude = """
import atexit, sys
from gla.photos import finding
from gla.runtime.captioner import BundleCaptioner
finding.NAMES_IN_MEMORY, most = 100, 0
def same_caption(self, photos, caption_iter=BundleCaptioner.caption_iter, **options):
    global most
    (result,) = caption_iter(self, [next(photos)], **options)
    yield result
    for _ in photos:
        most = max(most, sys.getallocatedblocks())
        yield result
BundleCaptioner.caption_iter = same_caption
atexit.register(lambda: print(most))
"""
    peaks = []
    for count in (1_000, 10_000):
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:  # a disk is far slower
            save_photos(folder, 1)
            for number in range(1, count):
                os.mknod(f"{folder}/photo-{number}.png")
            options = ("--sidecar", "txt", "-o", f"log-{count}")
            out, errors = finish(start_caption(folder, *options, prelude=prelude))
            assert errors.endswith(f"{count:,} done, 0 failed\n")
            assert len(os.listdir(folder)) == 2 * count
        peaks.append(int(out))
    assert peaks[1] - peaks[0] < 9_000 / 4, peaks  # free lists fill; a leak would be one a photo
