"""Each encoder's settings. Those made by `flag` are also options of gla-train and gla-export.

A config's fields are written to checkpoints and key the feature cache, so a new setting goes into
a subclass and not into `EncoderConfig`.
"""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

from gla.core.search import check_count

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
SIGLIP_MEAN = (0.5, 0.5, 0.5)  # and its standard deviation
CHANNEL_ORDERS = ("rgb", "bgr")
DETECTOR_KINDS = ("auto", "vgg16", "vgg16-pool5", "resnet50-fpn")
# In place of a weight file: torchvision's published weights, or seeded ones.
DOWNLOADED, SEEDED = "torchvision", "untrained"
COARSEST_STRIDE = 32  # torchvision pads any other size
MOST_PROPOSALS, MOST_CANDIDATES, MOST_OBJECTS = 300, 1000, 100


def flag(default: Any, metavar: str, help_text: str) -> Any:
    return field(default=default, metadata={"metavar": metavar, "help": help_text})


@dataclass(frozen=True)
class EncoderConfig:
    """What every encoder's config has. `registry.encoder_config` makes one by name."""

    name: str = "detr-dinov2"
    detector: str = flag(
        "facebook/detr-resnet-50",
        "FILE|NAME",
        "The object detector's weights: a Hugging Face NAME[@COMMIT], a folder, or the file that "
        "gla-train --fit-detector writes. vgg16-frcnn also takes any state dict.",
    )
    scene: str = flag(
        "facebook/dinov2-small",
        "FILE|NAME",
        "The weights of the network that describes the whole photo: a Hugging Face NAME[@COMMIT] "
        "or a folder. vgg16-frcnn also takes a state dict.",
    )
    image_size: int = flag(320, "S", "Photos are resized to S x S pixels.")
    scene_size: int = flag(224, "S", "The network that --scene names sees S x S pixels.")
    objects: int = flag(10, "N", "The most objects kept from a photo. With 0, no detector is run.")
    score_threshold: float = flag(0.5, "P", "Objects detected with a lower score are ignored.")


@dataclass(frozen=True)
class PreprocessingConfig(EncoderConfig):
    """The networks see (pixel / 255 * pixel_range - mean) / std, all in `channel_order`."""

    mean: tuple[float, ...] = flag(
        IMAGENET_MEAN, "A,B,C", "The mean that is subtracted from each colour channel."
    )
    std: tuple[float, ...] = flag(
        IMAGENET_STD, "A,B,C", "The standard deviation that each colour channel is divided by."
    )
    channel_order: str = flag(
        "rgb", "rgb|bgr", "The order of channels that the weights, --mean and --std expect."
    )
    pixel_range: float = flag(
        1.0, "1|255", "The value of white before normalisation: 255 for Caffe weights."
    )

    def __post_init__(self) -> None:
        if not 0 <= self.score_threshold <= 1:
            raise ValueError(f"score_threshold must be from 0 to 1, not {self.score_threshold}")
        _check_choice(self, "channel_order", CHANNEL_ORDERS)
        _check_choice(self, "pixel_range", (1, 255))
        for name in ("mean", "std"):
            values = getattr(self, name)
            if len(values) != 3 or not all(map(math.isfinite, values)):
                raise ValueError(f"{name} must be three numbers, not {values}")
            if max(values) > self.pixel_range:
                raise ValueError(
                    f"{name} {values} is past the pixel range of {self.pixel_range:g}; "
                    "for values in grey levels, make the pixel range 255"
                )
        if min(self.std) <= 0:
            raise ValueError(f"std must be above 0, not {self.std}")


@dataclass(frozen=True)
class WordRowsConfig(PreprocessingConfig):
    """For the encoders that describe a photo in word vectors."""

    fewest_noun_rows: ClassVar[int] = 1
    noun_rows: int = flag(
        5,
        "N",
        "How many of the best-matching nouns the decoder is given. With 0, siglip-regions gives "
        "it only SigLIP's embeddings of the photo and of each box, as in the paper.",
    )
    word_model: str = flag(
        "sentence-transformers/all-MiniLM-L6-v2",
        "FOLDER|NAME",
        "The text model that gives the word vectors. Only training runs it.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("objects", self.objects, 1, MOST_OBJECTS)  # its tables need a detector
        check_count("noun_rows", self.noun_rows, self.fewest_noun_rows, MOST_OBJECTS)


@dataclass(frozen=True)
class DetrSiglipConfig(WordRowsConfig):
    """The preprocessing is the detector's; SigLIP's own is fixed."""

    name: str = "detr-siglip"
    scene: str = "google/siglip-base-patch16-224"


@dataclass(frozen=True)
class SiglipRegionsConfig(WordRowsConfig):
    fewest_noun_rows = 0
    name: str = "siglip-regions"
    detector: str = ""  # a new model reads its head from this file, and a checkpoint holds its own
    scene: str = "google/siglip2-base-patch16-224"
    image_size: int = 224
    score_threshold: float = 0.3
    mean: tuple[float, ...] = SIGLIP_MEAN
    std: tuple[float, ...] = SIGLIP_MEAN

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_choice(self, "image_size", (self.scene_size,))
        for name in ("mean", "std", "channel_order", "pixel_range"):  # SigLIP's own
            _check_choice(self, name, (getattr(SiglipRegionsConfig, name),))


@dataclass(frozen=True)
class FasterRcnnConfig(PreprocessingConfig):
    """Widths and the number of classes come from the weights."""

    name: str = "vgg16-frcnn"
    detector: str = DOWNLOADED  # a state dict's file, a hub name, DOWNLOADED or SEEDED
    scene: str = "timm/vgg16.tv_in1k"  # torchvision's weights, under timm's names
    image_size: int = 448  # twice scene_size, at which plain bilinear resizing reads every pixel
    score_threshold: float = 0.05
    # "auto" is a file's own kind; resnet50-fpn if DOWNLOADED; vgg16 if SEEDED.
    detector_kind: str = flag(
        "auto", "KIND", "Faster R-CNN's architecture: vgg16, vgg16-pool5 or resnet50-fpn."
    )
    proposals: int = flag(
        100, "N", "Region proposals that Faster R-CNN keeps after NMS (rpn_post_nms_top_n_test)."
    )
    candidates: int = flag(
        300,
        "N",
        "Region proposals that Faster R-CNN keeps from each feature map before NMS "
        "(rpn_pre_nms_top_n_test).",
    )
    anchor_sizes: tuple[float, ...] = flag(
        (), "A,B,...", "Faster R-CNN's anchor sizes in pixels, if not the usual ones of its kind."
    )
    anchor_ratios: tuple[float, ...] = flag(
        (0.5, 1.0, 2.0), "A,B,...", "The aspect ratios of Faster R-CNN's anchors."
    )
    labels: tuple[str, ...] = ()  # the background first; none means COCO's, or numbers
    norm_epsilon: float | None = flag(
        None, "E", "The epsilon of batch norms in a ResNet-50 Faster R-CNN, if not its weights'."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_choice(self, "detector_kind", DETECTOR_KINDS)
        check_count("image_size", self.image_size, 2 * COARSEST_STRIDE, 2048)
        _check_choice(self, "scene_size", (224,))  # the one size that fits VGG16's fc6
        check_count("proposals", self.proposals, 1, MOST_PROPOSALS)
        check_count("candidates", self.candidates, 1, MOST_CANDIDATES)
        check_count("objects", self.objects, 0, MOST_OBJECTS)
        if self.image_size % COARSEST_STRIDE:
            raise ValueError(
                f"image_size must be a multiple of {COARSEST_STRIDE}, not {self.image_size}"
            )
        if not 0 <= (self.norm_epsilon or 0) < 1:
            raise ValueError(f"norm_epsilon must be from 0 to 1, not {self.norm_epsilon}")
        anchors = (*self.anchor_sizes, *self.anchor_ratios)
        if not self.anchor_ratios or not all(0 < value < math.inf for value in anchors):
            raise ValueError("anchor_sizes and anchor_ratios must be numbers above 0")
        if self.detector == DOWNLOADED and self.detector_kind.startswith("vgg16"):
            raise ValueError(
                "torchvision publishes no VGG16 Faster R-CNN; name your detector's weight file, "
                "make one with gla-train --fit-detector, or take the resnet50-fpn kind"
            )


def with_preprocessing(config: EncoderConfig) -> PreprocessingConfig:
    """A config that states no preprocessing means ImageNet's."""
    return (
        config if isinstance(config, PreprocessingConfig) else PreprocessingConfig(**asdict(config))
    )


def _check_choice(config: EncoderConfig, name: str, choices: tuple[object, ...]) -> None:
    if (value := getattr(config, name)) not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")
