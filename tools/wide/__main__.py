"""Gathers the files that the model card's gla-train commands read into one folder."""

import argparse
import csv
import gzip
import json
from collections import Counter
from pathlib import Path
from typing import Any

from gla.core.words import split_words
from gla.datasets import read_captions
from tools.wide.drawings import draw
from tools.wide.things import Shortener
from tools.wide.wordnet_nouns import visible_nouns, without_unseeable

DRAWINGS = 1200
# Uses in COCO's captions. Of so common a subject, THINGS's bare "a dog" would only teach terseness.
WELL_DESCRIBED = 600
DRAWN_NOUNS = ("chart", "screenshot", "logo", "diagram", "page", "text")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds train, layouts and text")
    parser.add_argument("more", type=Path, help="a checkout of github.com/ShuoZhangShawn/5329A2")
    parser.add_argument("output", type=Path)
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"))
    given = parser.parse_args()
    data, output = given.data.resolve(), given.output
    (output / "photos/drawings").mkdir(parents=True, exist_ok=True)

    nouns = write_text(data, output, given.wordnet)
    rows = write_boxed_photos(data, output)
    words = Counter(word for _, caption in rows for word in split_words(caption))
    (output / "nouns.txt").write_text("\n".join(without_unseeable(given.wordnet, nouns, {*words})))
    photos = sorted((data / "train/photos").iterdir())
    drawn = draw(DRAWINGS, 0, [*(word for word, _ in words.most_common(600)), *nouns], photos)
    for number, (picture, caption) in enumerate(drawn):
        picture.save(output / "photos" / (name := f"drawings/{number}.jpg"), quality=90)
        rows.append((name, caption))
    rows += link_unboxed_photos(given.more.resolve(), output, {caption for _, caption in rows})
    with (output / "captions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("file", "caption"), *rows])


def write_text(data: Path, output: Path, wordnet: Path) -> list[str]:
    """Writes things.jsonl, and returns the nouns."""
    texts = [data / f"text/{name}.jsonl.gz" for name in ("conceptual", "nocaps", "vizwiz")]
    nouns = visible_nouns(wordnet, [data / "layouts/captions.json.gz", *texts])
    things = list(map(json.loads, _bytes(data / "text/things.jsonl.gz").splitlines()))
    shortener, lines, subjects = Shortener(wordnet, set(nouns)), [], []
    written = _json(data / "layouts/captions.json.gz")["annotations"]
    uses = Counter(word for each in written for word in split_words(each["caption"]))
    for thing in things:
        if caption := shortener.shortened(thing["captions"][0], thing["subject"]):
            subjects.append(split_words(thing["subject"])[-1])
            if len(caption.split()) > 2 or uses[subjects[-1]] < WELL_DESCRIBED:
                lines.append(json.dumps({"id": thing["id"], "captions": [caption]}))
    nouns = list(dict.fromkeys([*nouns, *subjects, *DRAWN_NOUNS]))
    (output / "things.jsonl").write_text("\n".join(lines))
    return nouns


def write_boxed_photos(data: Path, output: Path) -> list[tuple[str, str]]:
    """Links to the photos, and instances.json. Returns each caption after its photo's name."""
    rows, merged = [], dict[str, list[Any]](images=[], annotations=[])
    for part, captions in (("train", "captions.json"), ("layouts", "captions.json.gz")):
        if not (link := output / "photos" / part).exists():
            link.symlink_to(data / part / "photos")
        names = {int(f.stem.rpartition("_")[2]): f"{part}/{f.name}" for f in link.iterdir()}
        instances = _json(data / part / "instances.json.gz")
        merged["categories"] = instances["categories"]
        merged["annotations"] += [a for a in instances["annotations"] if a["image_id"] in names]
        present = (image for image in instances["images"] if image["id"] in names)
        merged["images"] += [image | {"file_name": names[image["id"]]} for image in present]
        written = _json(data / part / captions)["annotations"]
        rows += [
            (names[a["image_id"]], a["caption"].strip()) for a in written if a["image_id"] in names
        ]
    (output / "instances.json").write_text(json.dumps(merged))
    return rows


def link_unboxed_photos(more: Path, output: Path, known: set[str]) -> list[tuple[str, str]]:
    """These have no COCO ids, so the photos that `train` also holds are told by their captions."""
    if not (link := output / "photos/more").exists():
        link.symlink_to(more / "data")
    known = {" ".join(split_words(caption)) for caption in known}
    return [
        (f"more/{image.file_name}", caption)
        for table in ("train.csv", "test.csv")
        for image in read_captions(more / table)
        if (caption := " ".join(image.captions[0])) not in known
    ]


def _json(path: Path) -> Any:
    return json.loads(_bytes(path))


def _bytes(path: Path) -> bytes:
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


if __name__ == "__main__":
    main()
