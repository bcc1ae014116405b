"""Noticing captions in scripts that are written without spaces between the words."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from gla.datasets.images import CaptionedImage
from gla.errors import GlaError

log = logging.getLogger("gla")
# A script's letters, and the mean length above which its "words" must be phrases.
_SCRIPTS = (
    # Hiragana and Han. Katakana is left out, since it spells single long loanwords.
    (re.compile("[\u3040-\u309f\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]"), 4),
    (re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]"), 12),  # Thai, Lao, Burmese, Khmer
)


def check_spacing(path: Path, images: Sequence[CaptionedImage]) -> None:
    """Each such caption would be one word. A few of them among others are only warned of."""
    texts = [text for image in images for text in image.texts]
    if unspaced := [text for text in texts if not text.isascii() and _is_unspaced(text)]:
        message = (
            f"{path}: {len(unspaced):,} of {len(texts):,} captions, such as {unspaced[0]!r:.40}, "
            "would be read as single words; put spaces between the words, with a segmenter such "
            "as jieba, MeCab or PyThaiNLP"
        )
        if 2 * len(unspaced) > len(texts):
            raise GlaError(message)
        log.warning("%s", message)


def _is_unspaced(text: str) -> bool:
    words = len(text.split())
    return any(len(letters.findall(text)) > longest * words for letters, longest in _SCRIPTS)
