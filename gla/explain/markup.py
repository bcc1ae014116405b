"""The HTML of the page and of a notebook's output.

Each box and bar carries its weight for word i, in percent, as the CSS variable --w<i>. The word
that is pointed at or focused makes that its --now. Likewise --n<i> becomes --named, which is 1 for
a box that the word names. No script is needed, so none is allowed.
"""

import base64
import html
import re
from collections import Counter
from importlib.resources import files
from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

from gla.core.mentions import is_name_of
from gla.core.results import Backend, Caption, Origin
from gla.explain.labels import label_styles
from gla.explain.pictures import picture_of

_UNTRAINED = (
    '<p class="gla-warning" role="note"><b>Untrained model.</b> Its weights are random, so its '
    "captions, boxes and attention mean nothing.</p>"
)
_HUES = (45, 190, 320, 95, 15, 265, 160, 130, 350, 70)


def page_start(backend: Backend) -> str:
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>What each word looked at</title>
<style>{_style("page.css")}{_style("card.css")}</style>
<header>
<h1>What each word looked at</h1>
<p>Before each word, the model shares its attention between the whole scene and the objects that it
found. Point at a word, or reach it with <kbd>Tab</kbd>, to see how. A word with a solid line under
it names an object, and lights that object's box fully. Confidence, where the model gives one, is
about the chance that the caption names the subject and invents nothing.</p>
{_UNTRAINED if backend.untrained else ""}
<p class="backend">{_text(backend)}</p>
</header>
<main>
"""


def page_end(shown: int, total: int, most_words: int) -> str:
    count = f"{total:,} photo{'s' * (total != 1)}"
    note = f"The first {shown:,} of {count}." if shown < total else f"{count}."
    return f"</main>\n<footer>{note}</footer>\n<style>{_word_rules(most_words)}</style>\n</html>\n"


def notebook_html(caption: Caption, origin: Origin) -> str:
    style = f"<style>{_style('card.css')}{_word_rules(len(caption.words))}</style>"
    warning = _UNTRAINED if origin.untrained else ""
    return style + warning + card(caption, origin, picture_of(origin))


def failure_card(name: str, cause: str) -> str:
    return (
        f'<article class="gla-card gla-failed"><div class="gla-text">{_heading(name)}'
        f"<p><b>Not captioned:</b> {_text(cause.replace(name, _short(name)))}</p></div></article>\n"
    )


def card(caption: Caption, origin: Origin, picture: bytes | None, name: str | None = None) -> str:
    shares = np.rint(100 * caption.attention).astype(int)  # [words, 1 + objects]
    rows = _row_names(caption)
    named = _named_rows(caption)
    # Each row's colour and weights, as the start of a style attribute.
    looks = [_look(row, caption.attention[:, row], named) for row in range(len(rows))]
    words = " ".join(
        _word(index, word, shares[index], rows, named[index])
        for index, word in enumerate(caption.words)
    )
    current = "".join(
        f'<q class="gla-of gla-of-{index}">{_text(word)}</q>'
        for index, word in enumerate(caption.words)
    )
    bars = "".join(
        f'<li class="gla-lit" style="{look}"><span class="gla-name">{_text(row)}</span>'
        '<span class="gla-bar"></span><span class="gla-share"></span></li>'
        for row, look in zip(rows, looks, strict=True)
    )
    width, height = origin.size or (1, 1)
    shape = min(max(width / height, 1 / 4), 8)  # a thinner strip would show nothing
    figure = _figure(caption, origin.size, shape, picture, rows, looks) if origin.size else ""
    return (
        f'<article class="gla-card" style="--shape:{shape:.4f}">{figure}'
        f'<div class="gla-text">{_heading(name) if name else ""}'
        f'<p class="gla-caption">{words}</p>{_scores(caption)}{_keywords(caption)}'
        f'<h3>Attention <span class="gla-mean">averaged over the words</span>{current}</h3>'
        f'<ul class="gla-bars">{bars}</ul>{_runners_up(caption)}</div></article>\n'
    )


def _figure(
    caption: Caption,
    size: tuple[int, int],
    shape: float,
    picture: bytes | None,
    rows: list[str],
    looks: list[str],
) -> str:
    if picture:
        source = f"data:image/jpeg;base64,{base64.b64encode(picture).decode()}"
        photo = f'<img src="{source}" alt="{_text(caption.text)}">'
    else:
        photo = '<span class="gla-no-photo">The photo is no longer at hand.</span>'
    edges = np.array([found.box for found in caption.objects]).reshape(-1, 4) / np.tile(size, 2)
    edges = np.nan_to_num(edges).clip(0, 1).tolist()
    boxes = "".join(
        f'<div class="gla-box gla-lit" style="{look}'
        f'inset:{top:.2%} {1 - right:.2%} {1 - bottom:.2%} {left:.2%}"></div>'
        for look, (left, top, right, bottom) in zip(looks[1:], edges, strict=False)
    )
    # Labels lie over all boxes, so that no box dims or hides another's.
    styles = label_styles(rows[: 1 + len(edges)], [(0, 1), *(edge[:2] for edge in edges)], shape)
    titles = ["", *(f"detection score {found.score:.0%}" for found in caption.objects)]
    labels = "".join(
        f'<span class="gla-label gla-lit" style="{look}{style}" title="{title}">{_text(row)}</span>'
        for row, look, style, title in zip(rows, looks, styles, titles, strict=False)
        if style
    )
    return f'<div class="gla-photo gla-lit" style="{looks[0]}">{photo}{boxes}{labels}</div>'


def _row_names(caption: Caption) -> list[str]:
    """Objects of one kind are numbered. Features from elsewhere have rows but no objects."""
    kinds, seen = Counter(found.label for found in caption.objects), Counter[str]()
    names = ["whole scene"]
    for found in caption.objects:
        seen[found.label] += 1
        names.append(found.label + (f" {seen[found.label]}" if kinds[found.label] > 1 else ""))
    return names + [f"row {row}" for row in range(len(names), caption.attention.shape[1])]


def _named_rows(caption: Caption) -> list[set[int]]:
    """For each word, the rows of the objects whose label it is, or is a part of."""
    named: list[set[int]] = [set() for _ in caption.words]
    for row, found in enumerate(caption.objects, 1):
        length = len(found.label.split())
        for start in range(len(named)):
            if is_name_of(" ".join(caption.words[start : start + length]), found.label):
                for rows in named[start : start + length]:
                    rows.add(row)
    return named


def _look(row: int, weights: NDArray[np.float32], named: list[set[int]]) -> str:
    """Row 0 counts as named whenever an object is, since the photo must dim around that."""
    tint = f"{_HUES[(row - 1) % len(_HUES)] if row else 222} 90% 58%"
    look = f"--tint:{tint};--mean:{round(100 * weights.mean()) if len(weights) else 0};"
    look += "".join(f"--w{index}:{round(100 * weight)};" for index, weight in enumerate(weights))
    return look + "".join(f"--n{i}:{row in {0, *rows}:d};" for i, rows in enumerate(named) if rows)


def _word(index: int, word: str, shares: NDArray[np.int_], rows: list[str], named: set[int]) -> str:
    spoken = [0, *(row for row in np.argsort(-shares, kind="stable")[:3] if row and shares[row])]
    description = ", ".join(f"{rows[row]} {shares[row]}%" for row in spoken)
    description += "".join(f"; names {rows[row]}" for row in sorted(named))
    return (
        f'<span class="gla-word gla-word-{index}{" gla-names" * bool(named)}" tabindex="0" '
        f'aria-description="{_text(description)}">{_text(word)}</span>'
    )


def _scores(caption: Caption) -> str:
    text = f"log-probability {caption.score:.2f}"
    if caption.cut_off:
        text += ", cut off at the length limit"
    if caption.confidence is not None:
        text = f"<b>confidence {caption.confidence:.0%}</b>, {text}"
    return f'<p class="gla-score">{text}</p>'


def _keywords(caption: Caption) -> str:
    items = "".join(f"<li>{_text(word)}</li>" for word in caption.keywords)
    return f'<h3>Keywords</h3><ul class="gla-keywords">{items}</ul>' if items else ""


def _runners_up(caption: Caption) -> str:
    items = "".join(
        f"<li><span>{_text(other.text)}</span> <span>{other.score:.2f}</span></li>"
        for other in caption.alternatives
    )
    return f'<h3>Runners-up</h3><ol class="gla-others">{items}</ol>' if items else ""


def _word_rules(count: int) -> str:
    """The pointer wins over the keyboard."""
    rules = []
    for index in range(count):
        word = f".gla-word-{index}"
        active = f".gla-card:is(:has({word}:hover),:has({word}:focus):not(:has(.gla-word:hover)))"
        rules.append(
            f"{active} .gla-lit{{--now:var(--w{index});--named:var(--n{index},0)}}"
            f"{active} .gla-of-{index}{{display:inline}}"
        )
    return "\n".join(rules)


def _heading(name: str) -> str:
    return f"<h2>{_text(_short(name))}</h2>"


def _short(name: str) -> str:
    """A page gets passed on, so it has no folder above the current one, and no URL's query."""
    is_url = "://" in name
    path = PurePath(name.partition("?")[0] if is_url else name)
    return path.name if is_url or path.is_absolute() or ".." in path.parts else name


def _style(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _text(value: object) -> str:
    """Control characters, and bytes of a file's name that are not UTF-8, show as U+FFFD."""
    return html.escape(re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", str(value)))
