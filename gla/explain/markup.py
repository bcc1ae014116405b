"""The HTML of the page and of a notebook's output.

Each box and bar carries its weight for word i, in percent, as the CSS variable --w<i>. The word
that is pointed at or focused makes that its --now. No script is needed, so none is allowed.
"""

import base64
import html
import re
from collections import Counter
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from gla.core.results import Backend, Caption, DetectedObject, Origin
from gla.explain.pictures import picture_of

_UNTRAINED = (
    '<p class="gla-warning" role="note"><b>Untrained model.</b> Its weights are random, so its '
    "captions, boxes and attention mean nothing.</p>"
)
_HUES = (45, 190, 320, 95, 15, 265, 160, 225, 350, 70)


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
found. Point at a word, or reach it with <kbd>Tab</kbd>, to see how.</p>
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
        f"<p><b>Not captioned:</b> {_text(cause)}</p></div></article>\n"
    )


def card(caption: Caption, origin: Origin, picture: bytes | None, name: str | None = None) -> str:
    shares = np.rint(100 * caption.attention).astype(int)  # [words, 1 + objects]
    rows = _row_names(caption)
    # Each row's colour and weights, as the start of a style attribute.
    looks = [_look(row, caption.attention[:, row]) for row in range(len(rows))]
    words = " ".join(
        _word(index, word, shares[index], rows) for index, word in enumerate(caption.words)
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
    figure = _figure(caption, origin.size, picture, rows, looks) if origin.size else ""
    cut_off = ", cut off at the length limit" if caption.cut_off else ""
    return (
        f'<article class="gla-card">{figure}<div class="gla-text">{_heading(name) if name else ""}'
        f'<p class="gla-caption">{words}</p>'
        f'<p class="gla-score">log-probability {caption.score:.2f}{cut_off}</p>'
        f'<h3>Attention <span class="gla-mean">averaged over the words</span>{current}</h3>'
        f'<ul class="gla-bars">{bars}</ul>{_runners_up(caption)}</div></article>\n'
    )


def _figure(
    caption: Caption,
    size: tuple[int, int],
    picture: bytes | None,
    rows: list[str],
    looks: list[str],
) -> str:
    if picture:
        source = f"data:image/jpeg;base64,{base64.b64encode(picture).decode()}"
        photo = f'<img src="{source}" alt="{_text(caption.text)}">'
    else:
        photo = '<span class="gla-no-photo">The photo is no longer at hand.</span>'
    places = _places(caption.objects, size)
    # Labels lie over all boxes, so that no box dims or hides another's.
    boxes = "".join(
        f'<div class="gla-box gla-lit" style="{look}{place}"></div>'
        for look, place in zip(looks[1:], places, strict=True)
    )
    labels = "".join(
        f'<span class="gla-label gla-lit" style="{look}{place}" '
        f'title="confidence {found.score:.0%}">{_text(row)}</span>'
        for found, row, look, place in zip(
            caption.objects, rows[1:], looks[1:], places, strict=True
        )
    )
    shape = min(max(size[0] / size[1], 1 / 4), 8)  # a thinner strip would show nothing
    return (
        f'<div class="gla-photo gla-lit" style="{looks[0]}--shape:{shape:.4f}">'
        f"{photo}{boxes}{labels}</div>"
    )


def _row_names(caption: Caption) -> list[str]:
    """Objects of one kind are numbered. Features from elsewhere have rows but no objects."""
    kinds, seen = Counter(found.label for found in caption.objects), Counter[str]()
    names = ["whole scene"]
    for found in caption.objects:
        seen[found.label] += 1
        names.append(found.label + (f" {seen[found.label]}" if kinds[found.label] > 1 else ""))
    return names + [f"row {row}" for row in range(len(names), caption.attention.shape[1])]


def _look(row: int, weights: NDArray[np.float32]) -> str:
    tint = f"{_HUES[(row - 1) % len(_HUES)]} 90% 58%" if row else "215 15% 55%"
    by_word = "".join(f"--w{index}:{round(100 * weight)};" for index, weight in enumerate(weights))
    return f"--tint:{tint};--mean:{round(100 * weights.mean()) if len(weights) else 0};{by_word}"


def _places(objects: tuple[DetectedObject, ...], size: tuple[int, int]) -> list[str]:
    """Each box's edges, and how many earlier labels are at about its corner, to stack on."""
    boxes = np.array([found.box for found in objects]).reshape(-1, 4)
    edges = np.clip(100 * boxes / np.tile(size, 2), 0, 100)
    is_near = (np.abs(edges[:, None, :2] - edges[None, :, :2]) < (10, 4)).all(axis=2)
    return [
        f"--left:{left:.2f}%;--top:{top:.2f}%;--right:{right:.2f}%;--bottom:{bottom:.2f}%;"
        f"--stack:{is_near[index, :index].sum()}"
        for index, (left, top, right, bottom) in enumerate(edges)
    ]


def _word(index: int, word: str, shares: NDArray[np.int_], rows: list[str]) -> str:
    spoken = [0, *(row for row in np.argsort(-shares, kind="stable")[:3] if row and shares[row])]
    description = ", ".join(f"{rows[row]} {shares[row]}%" for row in spoken)
    return (
        f'<span class="gla-word gla-word-{index}" tabindex="0" '
        f'aria-description="{_text(description)}">{_text(word)}</span>'
    )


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
            f"{active} .gla-lit{{--now:var(--w{index})}}{active} .gla-of-{index}{{display:inline}}"
        )
    return "\n".join(rules)


def _heading(name: str) -> str:
    return f"<h2>{_text(name)}</h2>"


def _style(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _text(value: object) -> str:
    """Control characters, and bytes of a file's name that are not UTF-8, show as U+FFFD."""
    return html.escape(re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", str(value)))
