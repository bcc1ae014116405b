"""A list for `gla-train --nouns`: WordNet's commonest names of things that can be seen."""

import gzip
import re
from collections import Counter, defaultdict
from pathlib import Path

MOST_NOUNS = 4000
# WordNet's lexicographer files: animals, artifacts, foods, natural objects and plants.
THINGS = {5, 6, 13, 17, 20}
# Locations, people, substances, body parts and groups count only if captions often name them, so
# that the model is not taught to guess what kind of person it sees.
IF_CAPTIONED, OFTEN = {8, 14, 15, 18, 27}, 40
UNSEEABLE = {"drug", "agent", "particle", "microorganism", "chemical", "taxonomic_group"}
SEEABLE = {"alcohol", "tobacco", "cleansing_agent", "alga", "explosive"}  # though among those
CAPTION_WEIGHT = 3  # of a use in a caption, against one in WordNet's own text


def visible_nouns(wordnet: Path, caption_files: list[Path]) -> list[str]:
    in_captions: Counter[str] = Counter()
    after_article: Counter[str] = Counter()
    for path in caption_files:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        text = re.sub(r'"\w+":', "", data.decode().lower())  # less the JSON keys
        in_captions.update(re.findall("[a-z]+", text))
        after_article.update(re.findall(r"\b(?:an?|the) ([a-z]+)", text))

    in_wordnet: Counter[str] = Counter()
    senses = {}  # a synset's offset to its lexicographer file and its spellings
    for line in _entries(wordnet / "data.noun"):
        offset, file, _, count, *rest = line.split()
        spellings = rest[: 2 * int(count, 16) : 2]
        is_marked = " ;u " in line  # slang, slurs and trade names
        senses[offset] = (-1 if is_marked else int(file), spellings)
        if int(file) in THINGS:
            in_wordnet.update(re.findall("[a-z]+", " ".join([*spellings, line.split("|")[1]])))

    tagged: dict[str, Counter[str]] = defaultdict(Counter)  # uses as each part of speech
    for line in _entries(wordnet / "cntlist.rev"):
        key, _, count = line.split()
        word, sense = key.split("%")
        tagged[word][{"1": "noun", "2": "verb"}.get(sense[0], "other")] += int(count)

    lemmas = {line.split()[0]: line.split() for line in _entries(wordnet / "index.noun")}
    adjectives = {line.split()[0] for line in _entries(wordnet / "index.adj")}
    uses = {}
    for word, entry in lemmas.items():
        if not re.fullmatch("[a-z]{3,}", word) or (word.endswith("s") and _is_plural(word, lemmas)):
            continue
        captioned = in_captions[word] + in_captions[word + "s"]
        common = [senses[offset] for offset in entry[-int(entry[2]) :]][: 3 if captioned > 2 else 2]
        files = {file for file, spellings in common if word in spellings}
        is_seen = files & THINGS or (files & IF_CAPTIONED and captioned >= OFTEN)
        is_named = after_article[word] > max(2, in_captions[word] / 5)
        tags = tagged[word]
        is_noun = tags["noun"] >= tags["other"] and (is_named or tags["noun"] >= tags["verb"])
        is_first_sense = common[0][0] in THINGS and word in common[0][1]
        if is_seen and is_noun and (is_named or (is_first_sense and word not in adjectives)):
            uses[word] = CAPTION_WEIGHT * captioned + in_wordnet[word]
        elif is_seen and is_noun and captioned > 2 and word not in adjectives:
            uses[word] = captioned
    return sorted(uses, key=lambda word: (-uses[word], word))[:MOST_NOUNS]


def without_unseeable(wordnet: Path, nouns: list[str], captioned: set[str]) -> list[str]:
    """WordNet files drugs, particles and microbes among things. Those that captions name stay."""
    parents, names = {}, {}
    for line in _entries(wordnet / "data.noun"):
        offset, *fields = line.split("|")[0].split()
        parents[offset], names[offset] = re.findall(r" @ (\d{8})", line), fields[3]

    def is_unseeable(offset: str) -> bool:
        if names[offset] in SEEABLE:
            return False
        return names[offset] in UNSEEABLE or any(map(is_unseeable, parents[offset]))

    entries = (line.split() for line in _entries(wordnet / "index.noun"))
    unseeable = {entry[0] for entry in entries if is_unseeable(entry[-int(entry[2])])}
    return [noun for noun in nouns if noun in captioned or noun not in unseeable]


def _entries(path: Path) -> list[str]:
    return [line for line in path.read_text().splitlines() if not line.startswith(" ")]


def _is_plural(word: str, lemmas: dict[str, list[str]]) -> bool:
    return not word.endswith(("ss", "us")) and word[:-1] in lemmas
