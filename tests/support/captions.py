"""Small caption files, and a METEOR that starts quickly."""

import gzip
import json

import pytest

from tests.support.pictures import encoded, pictures


def coco(captions):
    """Each image has one caption, or a list of them."""
    return {
        "images": [
            {"id": i, "file_name": f"{i}.png", "width": 200, "height": 100}
            for i in range(len(captions))
        ],
        "annotations": [
            {"image_id": i, "caption": text}
            for i, texts in enumerate(captions)
            for text in ([texts] if isinstance(texts, str) else texts)
        ],
    }


def karpathy(splits_and_captions):
    return {
        "dataset": "coco",
        "images": [
            {
                "filepath": "val2014",
                "filename": f"{i}.png",
                "imgid": i,
                "cocoid": 100 + i,
                "split": split,
                "sentences": [{"raw": text, "tokens": text.lower().strip(".").split()}],
            }
            for i, (split, text) in enumerate(splits_and_captions)
        ],
    }


def saved(path, document):
    path.write_text(json.dumps(document))
    return path


def save_photos(folder, count):
    folder.mkdir(exist_ok=True)
    for i, pixels in enumerate(pictures(count)):
        (folder / f"{i}.png").write_bytes(encoded(pixels))
    return [folder / f"{i}.png" for i in range(count)]


@pytest.fixture
def quick_meteor(tmp_path, monkeypatch):
    """The real program, with one paraphrase in place of the five million that take it so long."""
    from gla.benchmarks.quality import java_tools, metrics

    monkeypatch.setattr(metrics, "RESAMPLES", 40)
    table = tmp_path / "paraphrases.gz"
    table.write_bytes(gzip.compress(b"0.5\nnext to\nbeside\n"))
    monkeypatch.setattr(java_tools, "METEOR_FLAGS", (*java_tools.METEOR_FLAGS, "-a", str(table)))
