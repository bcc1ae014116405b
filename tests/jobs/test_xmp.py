"""XMP sidecars gain a caption and keywords, and lose or hide nothing."""

import functools
import os
import random
import shutil
import subprocess
from pathlib import Path

import pillow_heif
import pytest
from PIL import Image

import gla
from gla.jobs.sidecars.xmp import Xmp
from gla.runtime.captioner import BundleCaptioner
from tests.support.captioning import caption, files_in
from tests.support.photo_managers import (
    Shown,
    in_all_three,
    in_darktable,
    in_digikam,
    in_immich,
    listed,
)
from tests.support.pictures import encoded, picture
from tests.support.stored import KEYWORD_BUNDLE

RDF = 'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"'
DC = "http://purl.org/dc/elements/1.1/"
RATED = 'rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4" xmp:Label="a&#xA;b"'


def packet(inside):
    return f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF {RDF} xmlns:dc="{DC}">{inside}</rdf:RDF></x:xmpmeta>'  # noqa: E501


DARKTABLE = packet(f"""<rdf:Description {RATED} xmlns:darktable="http://darktable.sf.net/"
 xmlns:lr="http://ns.adobe.com/lightroom/1.0/" darktable:xmp_version="5" darktable:history_end="1">
 <darktable:history><rdf:Seq><rdf:li darktable:num="0" darktable:operation="exposure"/></rdf:Seq>
 </darktable:history>
 <dc:subject><rdf:Bag><rdf:li>Places</rdf:li><rdf:li>Rome</rdf:li></rdf:Bag></dc:subject>
 <lr:hierarchicalSubject><rdf:Bag><rdf:li>Places|Rome</rdf:li></rdf:Bag></lr:hierarchicalSubject>
</rdf:Description>""")
LAYOUTS = {
    "darktable": DARKTABLE.encode(),
    "UTF-16": DARKTABLE.encode("utf-16"),
    "two descriptions": (
        '\ufeff<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>\r\n'
        + packet(f"""<rdf:Description {RATED}><!-- <dc:subject/> -->\r
  <dc:creator><rdf:Seq><rdf:li>写真家 &amp; Co</rdf:li></rdf:Seq></dc:creator></rdf:Description>
 <rdf:Description rdf:about="" xmlns:d="{DC}"><d:description><rdf:Alt>
  <rdf:li xml:lang="x-default"/></rdf:Alt></d:description></rdf:Description>""")
        + '   \n<?xpacket end="w"?>\0\0'
    ).encode(),
    "attributes": packet(
        f'<rdf:Description {RATED} dc:description="SONY DSC  " dc:format="image/png"/>'
    ).encode(),
    "nested": packet(f"""<rdf:Description {RATED}><dc:subject/>
<m:Pantry xmlns:m="http://ns.adobe.com/xap/1.0/mm/"><rdf:Bag><rdf:li><rdf:Description
 dc:description="of a part"/></rdf:li></rdf:Bag></m:Pantry></rdf:Description>""").encode(),
}
TWICE = '<rdf:Description dc:description="Mine"/><rdf:Description dc:description=""/>'
TYPED = Shown("Zoë's day", {"Rome"}, 5, "Früh", "© Me", "Zoë")
EMBEDDED = {
    "XMP": "XMP-dc:Description XMP-dc:Subject XMP-xmp:Rating XMP-dc:Title XMP-dc:Rights XMP-dc:Creator",  # noqa: E501
    "IPTC": "IPTC:Caption-Abstract IPTC:Keywords EXIF:Rating IPTC:ObjectName IPTC:CopyrightNotice IPTC:By-line",  # noqa: E501
    "EXIF": "EXIF:ImageDescription XPKeywords EXIF:Rating XPTitle EXIF:Copyright EXIF:Artist",
    "comment": "EXIF:UserComment XPKeywords EXIF:Rating XPTitle EXIF:Copyright XPAuthor",
    "text": "PNG:Description XMP-dc:Subject XMP-xmp:Rating PNG:Title PNG:Copyright PNG:Author",
}


def typing(kind):
    values = TYPED._replace(tags="Rome")
    return [f"-{tag}={value}" for tag, value in zip(EMBEDDED[kind].split(), values, strict=True)]


def save_photo(name, seed=0):
    if name.endswith(".heic"):
        pillow_heif.from_pillow(Image.fromarray(picture(seed))).save(name)
    else:
        Image.fromarray(picture(seed)).save(name)
    return name


def run(*arguments, words=3):
    options = ("--sidecar", "xmp", "--bundle", KEYWORD_BUNDLE, "--max-length", words)
    result = caption(*arguments, *options, "--min-length", words)
    assert result.exit_code == 0, result.stderr
    return result.stderr.splitlines()[-1]


@functools.cache
def captioner():
    return gla.Captioner(KEYWORD_BUNDLE, "cpu")


def model_says(photo, words=3):
    result = captioner().caption(photo, max_length=words, min_length=words)
    assert result.keywords
    return result.text, set(result.keywords)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *((kind, "a.jpg") for kind in ("XMP", "IPTC", "EXIF", "comment")),
        *((kind, "a.png") for kind in ("XMP", "IPTC", "EXIF", "text")),
        *((kind, "a.tif") for kind in ("XMP", "IPTC", "EXIF")),
        *((kind, f"a.{end}") for kind in ("XMP", "EXIF") for end in ("webp", "avif", "heic")),
        ("XMP", "a.gif"),
    ],
)
def test_a_new_sidecar_repeats_what_was_typed_into_the_photo(exiftool, kind, name):
    exiftool.write(save_photo(name), *typing(kind))
    run(name)
    assert in_all_three(exiftool, name) == TYPED._replace(tags={"Rome"} | model_says(name)[1])
    assert exiftool.read(f"{name}.xmp", "-validate")["Validate"] == "0 0 0"


@pytest.mark.parametrize(
    "boilerplate",
    [
        "EXIF:ImageDescription=OLYMPUS DIGITAL CAMERA         ",
        "EXIF:ImageDescription=                               ",
        r"EXIF:ImageDescription=DCIM\100MEDIA\DJI_0001.JPG",
        "XMP-dc:Description=SONY DSC",
        "XMP-exif:UserComment=Screenshot",
        "EXIF:UserComment=filter: 0; sceneMode: 12;",
        "Comment=Created with GIMP",
        "Comment=Lavc58.134.100",
    ],
)
def test_what_a_camera_fills_in_is_no_caption(exiftool, boilerplate):
    exiftool.write(save_photo("a.jpg"), f"-{boilerplate}")
    run("a.jpg")
    assert in_all_three(exiftool, "a.jpg") == Shown(*model_says("a.jpg"), None)


@pytest.mark.parametrize(
    ("name", "tag", "text"),
    [
        ("a.jpg", "Comment", "Zoë's old house"),
        ("a.gif", "Comment", "Our old house"),
        ("a.png", "PNG:Comment", "Our old house"),
        ("a.jpg", "XPComment", "Grandma"),
    ],
)
def test_a_comment_is_the_caption_of_a_photo_that_has_no_other(exiftool, name, tag, text):
    exiftool.write(save_photo(name), f"-{tag}={text}")
    run(name)
    assert in_all_three(exiftool, name).caption == text


def test_acdsees_categories_are_keywords(exiftool):
    rome = '<Category Assigned="1">Rome &amp; Ostia</Category>'
    categories = f'<Categories><Category Assigned="0">Places{rome}</Category></Categories>'
    exiftool.write(save_photo("a.jpg"), f"-XMP-acdsee:Categories={categories}")
    run("a.jpg")
    assert in_all_three(exiftool, "a.jpg").tags == {"Rome & Ostia"} | model_says("a.jpg")[1]


@pytest.mark.parametrize(("sidecar", "runs_before"), [("a.xmp", 0), ("a.xmp", 1), ("a.jpg.xmp", 0)])
def test_a_corrected_date_is_not_hidden_by_the_cameras(exiftool, sidecar, runs_before):
    scanned, taken = "2020:01:01 00:00:00", "1965:01:01 00:00:00"
    dates = (f"-EXIF:DateTimeOriginal={scanned}", f"-XMP:CreateDate={scanned}")
    exiftool.write(save_photo("a.jpg"), *dates)
    for _ in range(runs_before):
        run("a.jpg")
    exiftool.write(sidecar, f"-XMP:CreateDate={taken}")
    run("a.jpg")
    tags = exiftool.read("a.jpg.xmp")
    assert (tags["CreateDate"], tags.get("DateTimeOriginal")) == (taken, None)
    assert run("a.jpg").endswith("1 had a sidecar")


@pytest.mark.parametrize("source", ["a.jpg", "a.xmp"])
def test_any_field_that_is_typed_later_is_carried_over_but_no_edit(exiftool, source):
    run(save_photo("a.jpg"))
    typed = {"RegionName": "Ann", "PersonInImage": "Bo", "UsageTerms": "Ask", "PickLabel": 3}
    exiftool.write(source, *(f"-XMP:{tag}={value}" for tag, value in typed.items()))
    exiftool.write(source, "-XMP-crs:Exposure2012=1", "-XMP-tiff:Orientation#=6")
    run("a.jpg")
    tags = exiftool.read("a.jpg.xmp")
    assert {tag: tags.get(tag) for tag in typed} == typed
    assert not tags.keys() & {"Exposure2012", "Orientation"}
    assert run("a.jpg").endswith("1 had a sidecar")


def test_what_belongs_to_the_photos_bytes_is_not_repeated_and_its_date_is_not_hidden(exiftool):
    Image.fromarray(picture(0)).save("a.jpg", xmp=DARKTABLE.encode())
    taken = ("-EXIF:DateTimeOriginal=2001:02:03 04:05:06", "-OffsetTimeOriginal=+02:00")
    exiftool.write("a.jpg", "-XMP-tiff:Orientation#=6", *taken)
    exiftool.write(shutil.copy("a.jpg", "b.jpg"), "-XMP-xmp:CreateDate=2020:01:01 00:00:00")
    run("a.jpg", "b.jpg")
    plain, dated = exiftool.read("a.jpg.xmp"), exiftool.read("b.jpg.xmp")
    assert not plain.keys() & {"Orientation", "HistoryOperation", "DateTimeOriginal"}
    assert (plain["Rating"], dated["DateTimeOriginal"]) == (4, "2001:02:03 04:05:06+02:00")


@pytest.mark.parametrize("short", ["IMG_1.xmp", "IMG_1.XMP"])
def test_a_sidecar_with_the_short_name_is_carried_over_and_never_edited(exiftool, short):
    photo, date = save_photo("IMG_1.jpg"), "2001:02:03 04:05:06"
    exiftool.write(short, *typing("XMP"), "-Description-de=Tag", f"-XMP:CreateDate={date}")
    before = Path(short).read_bytes()
    run(photo, "--force")
    tags = exiftool.read(f"{photo}.xmp")
    assert (tags["Description-de"], tags["CreateDate"]) == ("Tag", date)
    assert in_all_three(exiftool, photo) == TYPED._replace(tags={"Rome"} | model_says(photo)[1])
    assert Path(short).read_bytes() == before

    exiftool.write(short, "-Description=Later", "-Rating=2", "-Subject+=Paris")
    assert run(photo) == "0 done, 0 failed; 1 had a sidecar that was brought up to date"
    assert in_all_three(exiftool, photo)[:3] == (
        "Later",
        {"Rome", "Paris"} | model_says(photo)[1],
        2,
    )
    os.remove(short)
    run(photo, "--force")
    assert in_all_three(exiftool, photo).caption == "Later"


@pytest.mark.parametrize(
    ("layout", "name"), [*((layout, "a.png.xmp") for layout in LAYOUTS), ("darktable", "a.png.XMP")]
)
def test_the_plain_command_fills_another_programs_sidecar(exiftool, layout, name):
    text, keywords = model_says(save_photo("a.png"))
    Path(name).write_bytes(LAYOUTS[layout.replace("UTF-16", "darktable")])  # for exiftool
    before = exiftool.read(name, "-XMP:all", "-struct")
    Path(name).write_bytes(LAYOUTS[layout])
    run("a.png")
    after = exiftool.read(name, "-XMP:all", "-struct")
    assert after["Description"] == after["ImageDescription"] == text
    assert set(after["Subject"]) == keywords | set(listed(before.get("Subject"))) - {""}
    paths = {"Places/Rome"} if "Subject" in before and "Rome" in before["Subject"] else set()
    assert set(after["TagsList"]) == keywords | paths
    for tag in before.keys() - {"Description", "Subject", "HierarchicalSubject"}:
        assert after[tag] == before[tag]
    assert sorted(os.listdir()) == ["a.png", name]


def test_force_rewrites_only_what_is_still_glas(exiftool):
    for photo in ("own.png", "edited.png", "translated.png", "old.png"):
        save_photo(photo)
    # As the last release wrote it, with no record.
    exiftool.write("old.png.xmp", "-XMP-dc:Description=a dog on skis", "-XMP-dc:Subject=skis")
    run(".")
    _, keywords = model_says("own.png")
    wrong = min(keywords)
    exiftool.write("edited.png.xmp", "-XMP-dc:Description=Mine", f"-XMP-dc:Subject-={wrong}")
    exiftool.write("translated.png.xmp", "-XMP-dc:Description-de=Meins")
    for _ in range(2):
        run(".", "--force", words=4)
        text, _ = model_says("own.png", 4)
        assert in_all_three(exiftool, "own.png")[:2] == (text, keywords)
        assert in_all_three(exiftool, "edited.png")[:2] == ("Mine", keywords - {wrong})
        assert in_all_three(exiftool, "translated.png").caption == text
        assert exiftool.read("translated.png.xmp")["Description-de"] == "Meins"
        assert in_all_three(exiftool, "old.png")[:2] == ("a dog on skis", keywords | {"skis"})


def test_the_last_releases_sidecar_stops_hiding_what_it_hid_and_hides_no_more(exiftool):
    exiftool.write(save_photo("a.jpg"), *typing("EXIF"))
    exiftool.write("a.jpg.xmp", "-XMP-dc:Description=a dog on skis", "-XMP-dc:Subject=skis")
    run("a.jpg", "--force")
    tags = TYPED.tags | {"skis"} | model_says("a.jpg")[1]
    assert in_darktable(exiftool, "a.jpg") == TYPED._replace(caption="a dog on skis", tags=tags)
    assert in_immich(exiftool, "a.jpg")[:2] == (TYPED.caption, tags)


def test_the_photos_fields_replace_nothing_that_only_looks_empty(exiftool):
    others = ("-XMP-exif:UserComment=of the photo", "-CreatorCity=Oslo")
    exiftool.write(save_photo("a.jpg"), *typing("XMP"), *others)
    typed = packet("""<rdf:Description xmlns:exif="http://ns.adobe.com/exif/1.0/"
 xmlns:core="http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/" exif:UserComment="Grandma">
 <core:CreatorContactInfo core:CiAdrCity="Rome"/><dc:description><rdf:Alt>
 <rdf:li xml:lang="x-default">SONY DSC</rdf:li><rdf:li xml:lang="de">Oma</rdf:li>
</rdf:Alt></dc:description></rdf:Description>""")
    Path("a.jpg.xmp").write_text(typed)
    run("a.jpg", "--force")
    tags = exiftool.read("a.jpg.xmp")
    kept = [tags[name] for name in ("UserComment", "CreatorCity", "Description-de", "Description")]
    assert kept == ["Grandma", "Rome", "Oma", TYPED.caption]


def test_keywords_are_the_models_own_and_never_its_objects(exiftool):
    _, keywords = model_says(save_photo("a.png"))
    word = min(keywords)
    exiftool.write("a.png.xmp", f"-HierarchicalSubject=Mine|{word}", "-XMP-dc:Subject=AC/DC")
    run("a.png")
    assert in_immich(exiftool, "a.png").tags == keywords - {word} | {f"Mine/{word}", "AC|DC"}
    caption("a.png", "--sidecar", "xmp", "--force")  # this model has objects, but no keywords
    assert in_immich(exiftool, "a.png").tags == {f"Mine/{word}", "AC|DC"}
    assert set(exiftool.read("a.png.xmp")["Subject"]) == {word, "AC/DC"}


def test_what_a_person_deletes_from_a_sidecar_does_not_come_back(exiftool):
    exiftool.write(save_photo("a.jpg"), *typing("XMP"))
    run("a.jpg")
    exiftool.write("a.jpg.xmp", "-Title=", "-Subject-=Rome", "-HierarchicalSubject-=Rome")
    run("a.jpg", "--force")
    tags = exiftool.read("a.jpg.xmp")
    assert ("Title" in tags, "Rome" in tags["Subject"] + tags["HierarchicalSubject"]) == (
        False,
        False,
    )


def test_following_the_advice_for_an_existing_output_erases_nothing(exiftool):
    options = (save_photo("a.png"), "--sidecar", "xmp", "--details", "-o", "r.jsonl")
    caption(*options)
    exiftool.write("a.png.xmp", *typing("XMP"))
    advice = caption(*options).stderr
    assert ("--resume" in advice, "--force" in advice) == (False, True)
    assert caption(*options, "--force").exit_code == 0
    assert in_all_three(exiftool, "a.png") == TYPED


def test_exiftool_reads_any_text_back(exiftool):
    text, subjects, xmp = 'a <b> & "c" ]]> 猫\x07.', ["</rdf:li>", "hot dog"], Xmp()
    xmp.set("dc:description", [text])
    xmp.set("dc:subject", subjects)
    Path("a.xmp").write_bytes(bytes(xmp))
    tags = exiftool.read("a.xmp")
    assert (tags["Description"], tags["Subject"]) == (text.replace("\x07", " "), subjects)


@pytest.mark.parametrize("name", ["a.png.xmp", "a.xmp"])
@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (b"my notes", "not XML"),
        (DARKTABLE.encode()[:-20], "not XML"),
        (encoded(picture(0)), "not XML"),
        (b"<svg/>", "not XMP"),
        (b'<!DOCTYPE x [<!ENTITY a "b">]>' + DARKTABLE.encode(), "DOCTYPE"),
        (packet(TWICE).encode(), "dc:description twice"),
        (None, "at most 16 MB"),
    ],
    ids=["text", "cut", "photo", "other XML", "DOCTYPE", "twice", "2 GB"],
)
def test_a_sidecar_that_cannot_be_read_is_neither_edited_nor_hidden(name, other, cause):
    Path(name).write_bytes(other or b"")
    if other is None:
        os.truncate(name, 2 * 10**9)
    before = os.stat(name)
    result = caption(save_photo("a.png"), save_photo("b.png"), "--sidecar", "xmp", "--force")
    assert f"{name} is left as it is, since it" in result.stderr
    assert (cause in result.stderr, result.stderr.endswith("1 done, 1 failed\n")) == (True, True)
    assert os.stat(name).st_mtime_ns == before.st_mtime_ns
    assert sorted(os.listdir()) == sorted(["a.png", name, "b.png", "b.png.xmp"])


class Person:
    """Types new values into one photo's files, in any of the fields that programs use."""

    FILES = ("photo", "short", "long")  # a later one outranks an earlier

    def __init__(self, exiftool, chance, photo):
        self.exiftool, self.chance, self.photo = exiftool, chance, photo
        self.paths = {"photo": photo, "short": photo[:-4] + ".xmp", "long": f"{photo}.xmp"}
        self.typed = {file: {} for file in self.FILES}
        self.ratings = chance.sample(range(1, 6), 5)
        self.keywords, self.kind = set(), chance.choice(["XMP", "IPTC", "EXIF"])

    def edit(self):
        file, field = self.chance.choice(self.FILES), self.chance.choice(Shown._fields)
        tag = EMBEDDED[self.kind if file == "photo" else "XMP"].split()[Shown._fields.index(field)]
        value = f"é <{field}> {self.chance.randrange(10**9)}"
        if field == "tags":
            lists = ["XMP-dc:Subject", "XMP-digiKam:TagsList", "XMP-lr:HierarchicalSubject"]
            tag = self.chance.choice(lists + ["IPTC:Keywords"] * (file == "photo"))
            self.exiftool.write(self.paths[file], f"-{tag}+={value}")
            self.keywords.add(value)
            return
        if field == "rating":  # never one that gla may have copied, since that would be no edit
            if not self.ratings:
                return
            value = self.ratings.pop()
        self.exiftool.write(self.paths[file], f"-{tag}={value}")
        self.typed[file][field] = value

    def exif_caption(self):
        """Immich prefers it to a sidecar's, and did so before gla ran."""
        typed = self.typed["photo"]
        return [typed["caption"]] if self.kind == "EXIF" and "caption" in typed else []

    def expects(self, text, keywords):
        typed = self.typed["photo"] | self.typed["short"] | self.typed["long"]
        return Shown(**{"caption": text, "rating": None} | typed, tags=self.keywords | keywords)


@pytest.mark.parametrize("seed", range(3))
def test_whatever_is_typed_between_runs_is_shown_after_each(exiftool, seed, monkeypatch):
    chance = random.Random(seed)
    photos = [save_photo(f"{n}.{chance.choice(['jpg', 'png', 'tif'])}", n) for n in range(4)]
    people = [Person(exiftool, chance, photo) for photo in photos]
    own_words = {}  # the length of the caption that gla last had to write
    for _ in range(5):
        for person in chance.choices(people, k=10):
            person.edit()
        chosen, force = chance.sample(people, 3), ["--force"] * chance.randrange(2)
        words, sources = chance.randrange(2, 6), files_in(".")
        run(*(person.photo for person in chosen), *force, words=words)
        for person in chosen:
            if force or person not in own_words:
                own_words[person] = words
            expected = person.expects(*model_says(person.photo, own_words[person]))
            assert in_digikam(exiftool, person.photo) == expected
            assert in_darktable(exiftool, person.photo) == expected
            immich = in_immich(exiftool, person.photo)
            assert immich[1:3] == expected[1:3]
            assert immich.caption in [expected.caption, *person.exif_caption()]
        after = files_in(".")
        assert all(after[name] == sources[name] for name in sources if name.count(".") == 1)

    run(".")
    finished = files_in(".")
    monkeypatch.setattr(
        BundleCaptioner, "caption_iter", lambda _, photos, **__: map(pytest.fail, photos)
    )
    assert run(".").startswith("0 done, 0 failed; 4 had a sidecar; skipped")
    assert files_in(".") == finished


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("darktable-cli"), reason="needs darktable-cli")
@pytest.mark.parametrize("where", ["XMP", "IPTC", "darktable's export", "darktable's sidecar"])
def test_darktable_exports_what_was_typed_and_the_caption(exiftool, where):
    photo = save_photo("a.jpg")
    exiftool.write(photo, *typing("IPTC" if where == "IPTC" else "XMP")[1:])
    if where == "XMP":  # a sidecar that repeats nothing does hide the photo's fields
        exiftool.write("a.jpg.xmp", "-XMP-dc:Description=only this")
        assert "Title" not in exiftool.read(export(photo, "hidden.jpg"))
        os.remove("a.jpg.xmp")
    if where.startswith("darktable"):
        photo = export(photo, "b.jpg")
    if where == "darktable's sidecar":
        exiftool.run("-o", Path(f"{photo}.xmp"), "-XMP", Path(photo))
        exiftool.write(photo, "-XMP:all=", "-EXIF:all=")
        assert exiftool.read(f"{photo}.xmp")["HistoryOperation"]
    text, keywords = model_says(photo)
    run(photo)
    tags = exiftool.read(export(photo, "out.jpg"), "-XMP:all")
    fields = [tags.get(name) for name in ("Description", "Rating", "Title", "Rights", "Creator")]
    assert fields == [text, *TYPED[2:]]
    assert set(tags["Subject"]) == keywords | TYPED.tags


def export(photo, target):
    own_folders = ["--configdir", "darktable", "--cachedir", "darktable", "--disable-opencl"]
    command = ["darktable-cli", photo, target, "--core", *own_folders]
    subprocess.run(command, check=True, capture_output=True)
    return target
