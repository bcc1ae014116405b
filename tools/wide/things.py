"""Short captions from those of THINGS, whose colours and materials a model could only guess."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from gla.core.words import split_words

ARTICLES = {"a", "an", "the"}
COUNTS = {"two", "three", "four", "several", "pair", "group", "pile", "bunch", "stack"}
_SETTING = re.compile(r"\b(on|in|inside|among|atop|near) (an? |the )?((?:\w+ ){0,4}?\w+)$")
_CLAUSE = {"with", "and", "that", "while", "of", "its", "their", "to", "against", "by"}
BACKDROPS = {"background", "backdrop", "surface", "center", "front", "side", "top", "foreground"}


class Shortener:
    def __init__(self, wordnet: Path, nouns: set[str]) -> None:
        self._nouns = nouns
        uses: dict[str, Counter[str]] = defaultdict(Counter)
        for line in (wordnet / "cntlist.rev").read_text().splitlines():
            key, _, count = line.split()
            word, sense = key.split("%")
            uses[word]["adjective" if sense[0] in "35" else sense[0]] += int(count)
        self._adjectives = {w for w, kinds in uses.items() if kinds["adjective"] > kinds["1"]}

    def shortened(self, caption: str, subject: str) -> str | None:
        """The subject, with its count and where it is. None unless the caption opens with it."""
        words, name = split_words(caption), split_words(subject)
        forms = {name[-1], name[-1] + "s", name[-1] + "es", name[-1][:-1] + "ies"}
        end = next((place for place, word in enumerate(words[:12]) if word in forms), None)
        if end is None:
            return None
        opening = [word for word in words[:end] if word in COUNTS][:1]
        short = [*name[:-1], words[end]]
        if opening and "of" in words[:end]:
            short = ["a", *opening, "of", *short] if words[0] == "a" else short
        elif words[0] in ARTICLES and words[end] == name[-1]:
            short = [_article(short[0]), *short]
        elif words[end] != name[-1]:
            short = [*opening, *short]
        return " ".join([*short, *self._setting(words[end + 1 :])])

    def _setting(self, rest: list[str]) -> list[str]:
        if not (found := _SETTING.search(" ".join(rest))):
            return []
        preposition, article, phrase = found[1], (found[2] or "").strip(), found[3].split()
        place = phrase[-1]
        if place in BACKDROPS | self._adjectives or place not in self._nouns or _CLAUSE & {*phrase}:
            return []
        article = _article(place) if article in ("a", "an") else article
        return [preposition.replace("atop", "on"), *article.split(), place]


def _article(word: str) -> str:
    return "an" if word[0] in "aeiou" else "a"
