"""The detr-siglip encoder: SigLIP describes the scene in words, DETR finds the objects."""

from collections.abc import Mapping

from torch import Tensor
from torch.nn import functional

from gla.model.encoders.base import Encoder, Encoding, Normalise
from gla.model.encoders.configs import DetrSiglipConfig
from gla.model.encoders.detr import Detected, detect, load_detr
from gla.model.encoders.regions.siglip import SIGLIP_PREPROCESSING, load_vision
from gla.model.encoders.word_rows import WordRows


class DetrSiglip(Encoder):
    """Pixels to a scene row, the best objects' rows and the best nouns' rows; see `WordRows`."""

    config: DetrSiglipConfig

    def __init__(
        self, config: DetrSiglipConfig, tables: Mapping[str, Tensor] | None = None
    ) -> None:
        """With no tables it can only `embed` and `detect`, which is what fitting them takes."""
        super().__init__()
        self.config, self.boxless_rows = config, config.noun_rows
        self.detector, detector_pin, self.label_names = load_detr(config)
        self.scene, scene_pin = load_vision(config)
        self.pins = detector_pin | scene_pin
        self.normalise = Normalise(config)
        self.normalise_scene = Normalise(SIGLIP_PREPROCESSING)
        if tables:
            self.take_tables(tables)
        self.eval()

    def take_tables(self, tables: Mapping[str, Tensor]) -> None:
        # The ending of this name keeps its arithmetic in fp32 in every precision.
        self.words_fp32 = WordRows(
            tables, self.config, self.scene.config.hidden_size, len(self.label_names)
        )
        self.feature_width = self.words_fp32.feature_width

    @property
    def words(self) -> WordRows:
        return self.words_fp32

    def tables(self) -> dict[str, Tensor]:
        return dict(self.words_fp32.named_buffers())

    def embed(self, pixels: Tensor) -> Tensor:
        """SigLIP's embedding [B, E] of uint8 pixels [B, S, S, 3], at its own length."""
        image = self.normalise_scene(pixels)
        small = functional.interpolate(image, size=self.config.scene_size, mode="bilinear")
        embedding: Tensor = self.scene(pixel_values=small).pooler_output
        return embedding

    def detect(self, pixels: Tensor) -> Detected:
        return detect(self.detector, self.normalise(pixels), self.config.objects)

    def forward(self, pixels: Tensor) -> Encoding:
        """Encode uint8 pixels [B, S, S, 3]."""
        embedding = self.embed(pixels)
        probabilities, boxes, scores, _ = self.detect(pixels)
        features = self.words_fp32(embedding, probabilities, boxes)
        padded = functional.pad(scores, (1, self.config.noun_rows), value=1.0)
        mask = padded >= self.config.score_threshold
        return Encoding(features, mask, boxes, probabilities.argmax(-1), scores)
