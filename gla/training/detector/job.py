"""Fitting a Faster R-CNN for the vgg16-frcnn encoder.

VGG16 is frozen, so the RPN does not depend on the box predictor and is fitted first. Its proposals
are then fixed. So a photo passes once through the convolutions, and a box once through fc6 and fc7.
"""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace

import torch
from torch import Tensor

from gla.core.files import cache_folder, key_of
from gla.model.encoders.configs import FasterRcnnConfig
from gla.model.encoders.frcnn import fitted
from gla.model.encoders.frcnn.weights import load_scene
from gla.training.boxed_photos import DetectorJob, Found
from gla.training.cache import Cache, Entry, weights_digest
from gla.training.detector.network import Detector, Target
from gla.training.frozen import Frozen
from gla.training.loop import Loop, Schedule
from gla.version import PREPROCESSING

ANCHOR_SIDES = (0.1, 0.2, 0.4, 0.8)  # of the photo's; half of COCO's boxes are under 0.12
MEASURED_PHOTOS = 128


def fit_faster_rcnn(
    job: DetectorJob, config: FasterRcnnConfig, schedule: Schedule, device: str
) -> None:
    size = config.image_size
    anchor_sizes = config.anchor_sizes or tuple(float(round(side * size)) for side in ANCHOR_SIDES)
    config = replace(config, labels=job.label_names, anchor_sizes=anchor_sizes)
    vgg16, _ = load_scene(config)
    torch.manual_seed(schedule.seed)
    detector = Detector(vgg16, config, device)

    pixel_rule = size, config.mean, config.std, config.channel_order, config.pixel_range
    folder = cache_folder() / "maps" / key_of(weights_digest(vgg16), pixel_rule, PREPROCESSING)
    run = key_of(folder.name, anchor_sizes, config.anchor_ratios, job.key(), asdict(schedule))
    loop = Loop(detector.fitted, schedule, job.progress, run)
    backbone = Frozen(network=detector.backbone, outputs=("maps",), folder=folder, device=device)
    cache = backbone.of_photos(job.files, size)

    def maps(batch: Sequence[int]) -> Tensor:
        return cache.stacked("maps", batch).to(device).float()

    def targets(batch: Sequence[int]) -> list[Target]:
        # The regression target of a box with no width is infinite.
        tensors = (job.photos[index].tensors(shortest_side=1 / size) for index in batch)
        return [{"boxes": (c * size).to(device), "labels": n.to(device)} for c, n in tensors]

    def sample_boxes(batch: list[int]) -> list[Entry]:
        torch.manual_seed(int(key_of(schedule.seed, batch), 16))
        return detector.sample_boxes(maps(batch), targets(batch))

    def detect(index: int) -> Found:
        ((corners, scores, labels),) = detector.detect(maps([index]))
        return corners / size, scores, labels

    def predictor_loss(batch: Tensor) -> Tensor:
        return detector.predictor_loss([samples[index] for index in batch.tolist()])

    batches = schedule.photo_batches(len(job.photos))
    some = range(min(MEASURED_PHOTOS, len(job.photos)))
    detector.measure_maps(maps(some))
    loop.fit("RPN", batches, lambda b: detector.rpn_loss(maps(b.tolist()), targets(b.tolist())))

    folder = cache_folder() / "boxes" / key_of(run, weights_digest(detector.fitted["rpn"]))
    samples = Cache(folder, list(map(str, range(len(job.photos))))).fill("boxes", sample_boxes)
    detector.measure_boxes([samples[index] for index in some])
    loop.fit("box predictor", batches, predictor_loss)

    config = replace(config, detector=str(job.output), detector_kind="vgg16")
    job.finish(detect, detector.state_dict(), fitted.metadata(config))
    shutil.rmtree(samples.folder, ignore_errors=True)
