"""A detector's AP50, by pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import Tensor

from gla.datasets.coco import Box


def ap50(
    boxes: Sequence[list[Box]],
    crowds: Sequence[list[Box]],
    detections: Sequence[tuple[Tensor, Tensor, Tensor]],
) -> float:
    """Of one list a photo: the mean, over the classes that have a box, from 0 to 100.

    Detections are corners, scores and labels.
    Boxes may stay in fractions of the photo, since stretching an axis changes no overlap.
    """
    true = [
        _annotation(photo, box) | {"iscrowd": is_crowd}
        for is_crowd, kind in enumerate((boxes, crowds))
        for photo, own in enumerate(kind)
        for box in own
    ]
    found = [
        _annotation(photo, Box(label, corners)) | {"score": score}
        for photo, own in enumerate(detections)
        for corners, score, label in zip(*(part.tolist() for part in own), strict=True)
    ]
    labels = {annotation["category_id"] for annotation in true}
    with contextlib.redirect_stdout(io.StringIO()):  # it narrates
        scoring = COCOeval(*(_coco(len(boxes), labels, each) for each in (true, found)), "bbox")
        settings = scoring.params
        settings.iouThrs, settings.areaRng = settings.iouThrs[:1], settings.areaRng[:1]
        settings.maxDets = settings.maxDets[-1:]
        scoring.evaluate()
        scoring.accumulate()
    precision = scoring.eval["precision"]
    return 100 * float(precision[precision >= 0].mean())


def _annotation(photo: int, box: Box) -> dict[str, Any]:
    left, top, right, bottom = box.corners
    width, height = right - left, bottom - top
    bbox = [left, top, width, height]
    return {"image_id": photo, "category_id": box.label, "bbox": bbox, "area": width * height}


def _coco(photos: int, labels: set[int], annotations: list[dict[str, Any]]) -> Any:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": photo} for photo in range(photos)],
        "categories": [{"id": label} for label in labels],
        # It takes the id 0 for "unmatched".
        "annotations": [each | {"id": number} for number, each in enumerate(annotations, 1)],
    }
    coco.createIndex()
    return coco
