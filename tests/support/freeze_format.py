"""Writes the tiny bundle of a new format version. Those of released versions are never rewritten.

Run as: python -m tests.support.freeze_format tests/data/format-N
"""

import sys
from pathlib import Path
from unittest import mock

import gla
from gla.core.files import write_json
from gla.export import exporter
from tests.support.pictures import pictures
from tests.support.stored import TINY
from tests.support.tiny import make_keyword_model


def main(folder):
    folder.mkdir(parents=True)
    with mock.patch.object(exporter, "load_model", return_value=make_keyword_model()):
        exporter.export(TINY / "checkpoint", folder / "bundle-fp32")
    captions = gla.Captioner(folder / "bundle-fp32", "cpu").caption(pictures(6, size=(48, 48)))
    write_json(folder / "captions.json", [{"text": c.text, "score": c.score} for c in captions])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
