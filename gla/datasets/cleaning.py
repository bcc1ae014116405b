"""Captions as written to captions as words. Whatever is lost on the way is counted."""

import html
import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gla.core.words import split_words
from gla.datasets.images import CaptionedImage, ImageId
from gla.datasets.tables import warn_of
from gla.errors import GlaError

log = logging.getLogger("gla")
_TAG = re.compile(r"</?([a-zA-Z]\w*+)([^<>]*+)>")
_ENTITY = re.compile(r"&#?\w{1,32};")
# Tags that need no closing one: HTML's, and the marks that scripts put around a caption.
_LONE_TAGS = frozenset({"br", "hr", "p", "li", "start", "end", "sos", "bos", "eos", "pad", "unk"})
# A script's letters, and the mean length above which its "words" must be phrases.
_SCRIPTS = (
    # Hiragana and Han. Katakana is left out, since it spells single long loanwords.
    (re.compile("[\u3040-\u309f\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]"), 4),
    (re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]"), 12),  # Thai, Lao, Burmese, Khmer
)


def with_words(path: Path, entries: Sequence[CaptionedImage]) -> list[CaptionedImage]:
    """`entries` have only their `texts`. Those of one id are joined, and empty ones dropped."""
    images, marked_up, wordless = dict[ImageId, CaptionedImage](), [], []
    for entry in entries:
        image = images.setdefault(entry.id, replace(entry, captions=[], texts=[]))
        for text in entry.texts:
            if (bare := _without_markup(text)) != text:
                marked_up.append(image.id)
            if words := split_words(bare):
                image.captions.append(words)
                image.texts.append(bare.strip())
            else:
                wordless.append(image.id)
    warn_of(path, "removed markup from captions, of these images", marked_up)
    warn_of(path, "left out captions that have no words, of these images", wordless)
    warn_of(path, "left out images that have no caption", [e.id for e in entries if not e.texts])
    _check_spacing(path, [text for image in images.values() for text in image.texts])
    return [image for image in images.values() if image.captions]


def _without_markup(text: str) -> str:
    """<zorb> is a word. It would be a tag if it had attributes, or if </zorb> followed."""
    names = _LONE_TAGS.union(re.findall(r"</(\w+)", text.lower()))

    def kept(tag: re.Match[str]) -> str:
        return " " if tag[1].lower() in names or "=" in tag[2] or tag[2].endswith("/") else tag[0]

    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), _TAG.sub(kept, text))


def _check_spacing(path: Path, texts: Sequence[str]) -> None:
    """Some scripts put no spaces between words. A few such captions are only warned of."""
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
