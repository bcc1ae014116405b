"""Reading the captions that a model gave, one for each photo: a COCO results file or any table."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gla.datasets.images import ImageId, photo_name
from gla.datasets.table_files import json_table, read_table
from gla.datasets.tables import Table, plain
from gla.errors import GlaError

_FORMS = "give rows with a path or an image_id, and a caption, as JSON, JSON lines, CSV or TSV"
_UNNAMED = {"1": "path", "2": "caption", "3": "score"}  # the columns of a table with no headings


class Prediction(NamedTuple):
    place: str  # for messages
    photo: ImageId  # a COCO id, or a name
    text: str
    cells: dict[str, Any]  # the whole row, by its plain headings


def read_predictions(given: Path | Mapping[Any, Any]) -> list[Prediction]:
    """Unlike a row of training data, a row that is incomplete is an error."""
    path = given if isinstance(given, Path) else Path("the captions")
    table = read_table(path, [*_UNNAMED]) if isinstance(given, Path) else json_table(path, given)
    if not isinstance(table, Table):
        table = json_table(path, table.get("annotations", []))
    if not isinstance(table, Table) or not table.rows:
        raise GlaError(f"{path} holds no captions; {_FORMS}")
    headings = _UNNAMED if table.columns[:1] == ["1"] else {}
    photo = "1" if headings else table.only(table.photo_columns(), "photos", _FORMS)

    predictions = []
    for line, row in table.rows.items():
        place, name = f"{path}: {line}", photo_name(row.get(photo))
        cells = {headings.get(column, plain(column)): cell for column, cell in row.items()}
        if not name or not isinstance(cells.get("caption"), str) or cells.get("error"):
            raise GlaError(f"{place} lacks a photo, or a caption as one string; {_FORMS}")
        number = re.fullmatch(r"(0|[1-9][0-9]{0,254})(\.0)?", name)
        image = int(number[1]) if number else name
        predictions.append(Prediction(place, image, cells["caption"], cells))
    return predictions
