"""From COCO instances and photos to a detector's file.

VGG16 is frozen, so the RPN does not depend on the box predictor and is fitted first. Its proposals
are then fixed. So a photo passes once through the convolutions, and a box once through fc6 and fc7.
"""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor
from tqdm import tqdm

from gla.core.files import cache_folder, check_own_file, key_of, refuse_inputs, write_atomically
from gla.datasets.boxes import Box
from gla.errors import GlaError
from gla.model.encoders.configs import FasterRcnnConfig
from gla.model.encoders.frcnn import fitted
from gla.model.encoders.frcnn.weights import load_scene
from gla.training.detector.average_precision import ap50
from gla.training.detector.disk_cache import ACTIVATIONS, BATCH_SIZE, DiskCache, Entry
from gla.training.detector.network import Detector, Target
from gla.training.detector.photos import BoxedPhoto, DetectorData, read_photos
from gla.training.detector.steps import DetectorSchedule, Steps
from gla.training.feature_cache import photo_pixels, weights_digest
from gla.training.job import choose_device
from gla.version import PREPROCESSING

log = logging.getLogger("gla")
ANCHOR_SHARES = (0.1, 0.2, 0.4, 0.8)  # of the photo's side; half of COCO's boxes are under 0.12
MEASURED_PHOTOS = 128


def fit_detector(
    data: DetectorData,
    config: FasterRcnnConfig,
    schedule: DetectorSchedule,
    output: Path,
    *,
    device: str,
    force: bool,
) -> dict[str, Any]:
    """Writes the detector as `output`, and gives the report that is stored with it."""
    _check_output(output, [data.instances, config.scene], force)
    device = choose_device(device)
    photos, held_out, labels = read_photos(data)
    usual_sizes = tuple(float(round(share * config.image_size)) for share in ANCHOR_SHARES)
    config = replace(config, labels=labels, anchor_sizes=config.anchor_sizes or usual_sizes)
    vgg16, _ = load_scene(config)
    torch.manual_seed(schedule.seed)
    detector = Detector(vgg16, config, device)
    log.info("fitting on %d photos, on %s in %s", len(photos), device, detector.dtype)

    pixel_rule = config.image_size, config.mean, config.std, config.channel_order
    source = key_of(weights_digest(vgg16), pixel_rule, config.pixel_range, PREPROCESSING)
    content = [(photo.sha256, photo.boxes) for photo in photos]
    run = key_of(source, config.anchor_sizes, config.anchor_ratios, labels, content)
    run = key_of(run, asdict(schedule))
    progress = output.with_name(output.name + ".progress")
    steps = Steps(detector.fitted, len(photos), schedule, progress, run)
    output.parent.mkdir(parents=True, exist_ok=True)

    maps = _Maps(detector, photos, config.image_size, cache_folder() / "maps" / source)
    some = list(range(min(MEASURED_PHOTOS, len(photos))))
    detector.statistics.measure_maps(maps.of(some))
    steps.fit("RPN", lambda batch: detector.rpn_loss(maps.of(batch), maps.targets(batch)))

    samples = _sampled_boxes(detector, maps, schedule.seed, run)
    detector.statistics.measure_boxes([samples[index] for index in some])
    steps.fit("box predictor", lambda batch: detector.predictor_loss([samples[i] for i in batch]))

    report: dict[str, Any] = {"photos": len(photos), "held_out": len(held_out), "ap50": None}
    if any(photo.boxes for photo in held_out):
        report["ap50"] = _score(detector, _Maps(detector, held_out, maps.size, maps.folder))
    elif data.hold_out:
        log.warning("no held-out photo has a box, so the detector is not scored")
    about = fitted.metadata(replace(config, detector=str(output), detector_kind="vgg16"), report)
    _check_output(output, [], force)  # hours have passed
    write_atomically(output, save(detector.state_dict(), about))
    progress.unlink(missing_ok=True)
    shutil.rmtree(samples.folder, ignore_errors=True)
    log.info("saved %s", output)
    return report


def _check_output(output: Path, inputs: Sequence[object], force: bool) -> None:
    if output.suffix != ".safetensors" or output.is_dir():
        raise GlaError(f"{output}: a detector is one file; give -o NAME.safetensors")
    refuse_inputs(output, inputs)
    check_own_file(output, kind="detector", signature=fitted.SIGNATURE)
    if output.exists() and not force:
        raise GlaError(f"{output} already exists; pass --force to replace it")


class _Maps:
    """The photos' maps, which are computed on construction unless an earlier run left them."""

    def __init__(
        self, detector: Detector, photos: Sequence[BoxedPhoto], size: int, folder: Path
    ) -> None:
        self.photos, self.size, self.folder, self._device = photos, size, folder, detector.device

        def compute(batch: list[int]) -> list[Entry]:
            pixels = np.stack([photo_pixels(photos[index].file, size) for index in batch])
            return [{ACTIVATIONS: maps} for maps in detector.maps(torch.from_numpy(pixels))]

        self._cache = DiskCache(folder, [photo.sha256 for photo in photos])
        self._cache.fill("maps", compute)

    def of(self, batch: Sequence[int]) -> Tensor:
        return torch.stack([self._cache[index][ACTIVATIONS] for index in batch]).to(self._device)

    def targets(self, batch: Sequence[int]) -> list[Target]:
        return [self.photos[index].target(self.size, self._device) for index in batch]


def _sampled_boxes(detector: Detector, maps: _Maps, seed: int, run: str) -> DiskCache:
    def compute(batch: list[int]) -> list[Entry]:
        torch.manual_seed(int(key_of(seed, batch), 16))
        return detector.sample_boxes(maps.of(batch), maps.targets(batch))

    folder = cache_folder() / "boxes" / key_of(run, weights_digest(detector.fitted["rpn"]))
    samples = DiskCache(folder, [str(index) for index in range(len(maps.photos))])
    samples.fill("boxes", compute)
    return samples


def _score(detector: Detector, maps: _Maps) -> float:
    detections = []
    batches = torch.arange(len(maps.photos)).split(BATCH_SIZE)
    for batch in tqdm(batches, "scoring", unit="batch", mininterval=2):
        for corners, scores, labels in detector.detect(maps.of(batch.tolist())):
            boxes = map(Box, labels.tolist(), (corners / maps.size).tolist())
            detections.append(list(zip(boxes, scores.tolist(), strict=True)))
    return ap50([p.boxes for p in maps.photos], [p.crowds for p in maps.photos], detections)
