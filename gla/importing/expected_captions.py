"""The file of captions that the user's own code gave."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from gla.datasets.images import Names, PhotoFinder
from gla.datasets.predictions import Prediction, read_predictions
from gla.errors import GlaError
from gla.photos.finding import find_photos

MOST_CAPTIONS = 500
Captions: TypeAlias = str | os.PathLike[str] | Mapping[Any, Any]


class Expected(NamedTuple):
    photo: Path
    text: str
    score: float | None


def read_expected(given: Captions, photos: Path | None) -> list[Expected]:
    """A relative path is looked for beside the file, then in `photos`, then from here."""
    folders = [photos, Path()] if photos else [Path()]
    if not isinstance(given, Mapping):
        folders.insert(0, Path(given).parent)
    rows = read_predictions(given if isinstance(given, Mapping) else Path(given))
    if len(rows) > MOST_CAPTIONS:
        raise GlaError(
            f"there are {len(rows):,} expected captions, and the most is {MOST_CAPTIONS}; a few "
            "dozen are enough"
        )
    finder, by_id = PhotoFinder(), Names(map(str, find_photos([photos] if photos else [])))
    found: dict[Path, Expected] = {}
    for row in rows:
        if isinstance(name := row.photo, int):
            files = list(map(Path, by_id.meant_by(name)))
            fault = f"{len(files)} photos under --photos have the image id {name}"
        else:
            files = next(filter(None, (finder.find(folder, name) for folder in folders)), [])
            places = " or ".join(dict.fromkeys(str(folder.absolute()) for folder in folders))
            count = "more than one" if files else "no"
            fault = f"there is {count} photo {name} in {places}; --photos names their folder"
        if len(files) != 1:
            raise GlaError(f"{row.place}: {fault}")
        expected = Expected(files[0], row.text, _score(row))
        if found.setdefault(expected.photo.resolve(), expected).text != expected.text:
            raise GlaError(
                f"{row.place}: a second caption for {expected.photo}; give the one that your model "
                "writes, and not a data set's"
            )
    return list(found.values())


def _score(row: Prediction) -> float | None:
    if (given := row.cells.get("score")) in (None, ""):
        return None
    try:
        score = float(given)
    except (TypeError, ValueError):
        score = math.nan
    if not -math.inf < score <= 0:
        raise GlaError(
            f"{row.place}: the score {given!r} is no sum of log-probabilities, such as -7.25"
        )
    return score
