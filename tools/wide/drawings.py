"""Pictures that are not photos, each with a caption of its kind: charts, screenshots and so on."""

import base64
import colorsys
import io
import itertools
import random
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from playwright.sync_api import sync_playwright

FONTS = ("Liberation Sans", "Liberation Serif", "Open Sans", "DejaVu Sans", "DejaVu Serif")
STYLES = ("default", "classic", "ggplot", "bmh", "dark_background", "fivethirtyeight", "grayscale")
SYMBOLS = "★●◆▲☀☂♞♛⚓⚙✈❖✿❤☕♫⚡☘⬢◉✚∞"
LONGEST_SIDE = 448
Drawing = tuple[Image.Image, str]  # with its caption


def draw(count: int, seed: int, words: Sequence[str], photos: Sequence[Path]) -> Iterator[Drawing]:
    """`words` fill the titles and the text, and `photos` appear in the web pages."""
    with sync_playwright() as playwright:
        no_network = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=no_network
        )
        artist = Artist(seed, words, photos, browser.new_page())
        kinds: list[Callable[[], Drawing]] = [
            *[artist.chart] * 5,
            *[artist.web_page, artist.logo, artist.document] * 2,
            *[artist.program, artist.table, artist.diagram, artist.blank],
        ]
        for number in range(count):
            picture, caption = kinds[number % len(kinds)]()
            picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            yield picture.convert("RGB"), caption


def _div(style: str, inside: str) -> str:
    return f'<div style="{style}">{inside}</div>'


class Artist:
    def __init__(self, seed: int, words: Sequence[str], photos: Sequence[Path], page: Any) -> None:
        self._words, self._photos, self._page = words, photos, page
        self._random, self._numbers = random.Random(seed), np.random.default_rng(seed)
        self.pick, self.between = self._random.choice, self._random.randint

    def text(self, fewest: int, most: int) -> str:
        """Common words come most often, as in real text."""
        ranks = (
            len(self._words) ** self._random.random() for _ in range(self.between(fewest, most))
        )
        return " ".join(self._words[int(rank) - 1] for rank in ranks).capitalize()

    def colour(self, darkest: float = 0.25, lightest: float = 0.65) -> str:
        uniform = self._random.uniform
        channels = colorsys.hls_to_rgb(uniform(0, 1), uniform(darkest, lightest), uniform(0.2, 1))
        return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)

    def several(self, fewest: int, most: int, part: Callable[[], str]) -> str:
        return "".join(part() for _ in range(self.between(fewest, most)))

    def chart(self) -> Drawing:
        kind = self.pick(
            ["bar chart", "line chart", "pie chart"] * 2 + ["scatter plot", "heat map"]
        )
        font = {"font.family": self.pick(FONTS), "font.size": self.between(7, 15)}
        with matplotlib.style.context([self.pick(STYLES), font]):
            figure = Figure((self.between(4, 9), self.between(4, 6)), dpi=64)
            self._plot(axes := figure.subplots(), kind)
            axes.set_title(self.text(0, 6))
            figure.savefig(file := io.BytesIO(), format="png")
        return Image.open(file), f"a {kind}"

    def _plot(self, axes: Any, kind: str) -> None:
        count, series, numbers = self.between(2, 9), self.between(1, 4), self._numbers
        names, colours = zip(*((self.text(1, 2), self.colour()) for _ in range(9)), strict=True)
        values = numbers.uniform(0.1, 1, (series, count)) * 10 ** self.between(0, 4)
        if kind == "pie chart":
            axes.pie(
                values[0],
                explode=numbers.uniform(0, self.pick([0, 0, 0.15]), count),
                labels=self.pick([names[:count], None]),
                colors=self.pick([colours, None]),
                autopct=self.pick(["%d%%", None]),
                wedgeprops={"width": self.pick([1, 1, 0.4]), "edgecolor": self.pick(["w", "none"])},
            )
        elif kind == "heat map":
            cells = numbers.normal(size=(self.between(4, 20), self.between(4, 20)))
            shown = axes.imshow(cells, self.pick(["viridis", "RdBu", "YlOrRd", "Blues"]))
            axes.figure.colorbar(shown)
        elif kind == "bar chart" and self.between(0, 4):
            bars, is_stacked = self.pick([axes.bar, axes.bar, axes.barh]), self.between(0, 1)
            for row, own in enumerate(values):
                place = np.arange(count) + (0 if is_stacked else 0.8 * row / series)
                width, base = 0.8 / (1 if is_stacked else series), is_stacked * values[:row].sum(0)
                bars(
                    place, own, width, base, color=colours[:count] if series == 1 else colours[row]
                )
        elif kind == "bar chart":
            axes.hist(numbers.gamma(count, size=400), self.between(8, 40), color=colours[0], ec="k")
        elif kind == "line chart":
            steps = numbers.normal(0.2, size=(series, self.pick([6, 12, 40, 300])))
            for walk in np.cumsum(steps, axis=1):
                axes.plot(walk, self.pick(["-", "-", "--", ".-"]), lw=self.between(1, 3))
                axes.fill_between(range(len(walk)), walk, alpha=self.pick([0, 0, 0, 0.3]))
        else:
            for row in range(series):
                points = numbers.normal(row, size=(self.between(15, 200), 2)) @ numbers.random(
                    (2, 2)
                )
                axes.scatter(*points.T, self.between(8, 90), marker=self.pick("oo^x"), alpha=0.8)
        if kind != "heat map" and self.between(0, 1):
            axes.legend(names[: count if kind == "pie chart" else series])
        axes.set(xlabel=self.text(0, 2), ylabel=self.text(0, 2))

    def web_page(self) -> Drawing:
        accent, is_phone = f"background:{self.colour()};color:#fff", not self.between(0, 3)
        button = f"{accent};padding:.5em 1em;border-radius:{self.between(0, 20)}px"
        text, several = self.text, self.several
        sections: list[Callable[[], str]] = [
            lambda: f"<h1>{text(2, 7)}</h1><p>{text(8, 60)}</p>",
            lambda: several(2, 5, lambda: f"<p>{text(1, 2)}<br><input size=30></p>"),
            lambda: several(3, 9, lambda: f"<p><a href=#>{text(2, 8)}</a><br>{text(3, 14)}<hr>"),
            lambda: _div("display:flex;gap:1em", several(2, 4, self._card)),
            lambda: self._cells(self.between(3, 7)),
        ]

        def section() -> str:
            return f'{self.pick(sections)()}<p><span style="{button}">{text(1, 2)}</span></p>'

        links = several(2, 3 if is_phone else 7, lambda: f"{text(1, 1)} &emsp; ")
        entries = 12 * self.between(0, not is_phone)
        side = several(0, entries, lambda: f"<p>{self.pick(SYMBOLS)} {text(1, 2)}</p>")
        body = _div("", side) + _div("flex:1", several(3, 5, section))
        html, header = self._window_bar(), f"padding:1em;{self.pick(['', accent])}"
        html += _div(header, f"<b>☰ {text(1, 2)}</b> &emsp; {links}")
        html += _div("display:flex;gap:2em;padding:0 2em", body)
        size = (390, 780) if is_phone else (self.between(800, 1300), self.between(560, 800))
        return self._shot(html, *size, self._theme()), "a screenshot of a web page"

    def program(self) -> Drawing:
        def word() -> str:
            mark = self.pick(["(", ") ", " = ", ".", ", ", ": ", " ", "/", "_", "; "])
            return (
                f'<span style="color:{self.pick(palette)}">{self.text(1, 1).lower()}</span>{mark}'
            )

        palette = ["inherit"] * 3 + [self.colour(0.4, 0.7) for _ in range(self.between(0, 5))]
        start = self.pick(["$ ", "│ ", ""])
        lines = self.several(
            12, 40, lambda: f"{start}{'    ' * self.between(0, 3)}{self.several(0, 7, word)}\n"
        )
        html = f'{self._window_bar()}<pre style="font-family:monospace;padding:0 1em">{lines}</pre>'
        return self._shot(
            html, self.between(600, 1100), 600, self._theme(0.7)
        ), "a screenshot of computer code"

    def table(self) -> Drawing:
        html = self._window_bar() + self._cells(self.between(10, 30))
        return self._shot(
            html, self.between(500, 1000), 480, self._theme()
        ), "a screenshot of a table"

    def document(self) -> Drawing:
        parts: list[Callable[[], str]] = [
            *[lambda: f"<p>{self.text(20, 140)}.</p>"] * 3,
            lambda: f"<h3>{self.text(1, 5)}</h3>",
            lambda: f"<ul>{self.several(2, 6, lambda: f'<li>{self.text(2, 12)}')}</ul>",
        ]
        body = self.several(3, 16, lambda: self.pick(parts)())
        sheet = f"margin:{self.between(20, 80)}px;rotate:{self.pick([0, 0, 0, 1, -2])}deg"
        title = f"<h2 align={self.pick(['left', 'center'])}>{self.text(1, 7)}</h2>"
        flow = f"columns:{self.pick([1, 1, 2, 3])};text-align:{self.pick(['left', 'justify'])}"
        paper = f"background:{self.pick(['#fff', '#fff', '#f3ead3', '#e4e4e0'])}"
        size = self.between(560, 800), self.between(500, 1000)
        return self._shot(_div(sheet, title + _div(flow, body)), *size, paper), "a page of text"

    def logo(self) -> Drawing:
        pick, between, colour = self.pick, self.between, self.colour

        def circle() -> str:
            place = f"cx={between(30, 70)} cy={between(30, 70)} r={between(12, 30)}"
            return f'<circle {place} fill="{colour()}" opacity=.8 />'

        ground = pick(["#fff", "#fff", "#fff", "#808080", "#111", colour()])
        ink = colour(0.1, 0.55) if ground == "#fff" else pick(["#fff", colour(0.8, 0.9)])
        badge = f"background:{ink};color:{ground};border-radius:{pick([0, 20, 50])}%"
        mark = pick([pick(SYMBOLS)] * 2 + [self.text(1, 1)[: between(1, 2)]])
        circles = f'<svg viewBox="0 0 100 100" width=170>{self.several(2, 5, circle)}</svg>'
        emblem = pick([mark, _div(f"{badge};width:1.5em;line-height:1.5", mark), circles, ""])
        name = self.text(0 if emblem else 1, 2)
        layout = f"display:flex;flex-direction:{pick(['row', 'column'])};height:100vh;gap:14px;"
        layout += f"align-items:center;justify-content:center;text-align:center;color:{ink}"
        html = _div(f"font-size:{between(80, 150)}px", emblem)
        font = f"font:{pick([300, 700, 900])} {between(36, 70)}px '{pick([*FONTS, 'Lobster'])}'"
        html += _div(font, pick([name, name.upper()]))
        size = between(400, 640), between(300, 440)
        return self._shot(_div(layout, html), *size, f"background:{ground}"), "a logo"

    def diagram(self) -> Drawing:
        fills = [self.pick(["#fff", self.colour(0.7, 0.92)]) for _ in range(3)]
        grid = [(x, y) for x in range(110, 800, 190) for y in range(60, 600, 120)]
        cells, svg = self._random.sample(grid, self.between(4, 11)), "<svg width=800 height=600>"
        for (x, y), (to_x, to_y) in itertools.pairwise(sorted(cells)):
            path = f"M{x} {y}{self.pick([f'L{to_x} ', f'H{to_x}V'])}{to_y}"
            svg += f'<path d="{path}" fill=none stroke="#333" stroke-width=2 />'
        for x, y in cells:
            shape = f"x={x - 70} y={y - 28} width=140 height=56 rx={self.pick([0, 8, 70])}"
            svg += f'<rect {shape} fill="{self.pick(fills)}" stroke="#333" />'
            svg += f"<text x={x} y={y + 5} text-anchor=middle>{self.text(1, 2)}</text>"
        return self._shot(svg + "</svg>", 800, 600, ""), "a diagram"

    def blank(self) -> Drawing:
        colour = self.pick(["#fff", "#000", "#808080", self.colour(0, 1), self.colour(0, 1)])
        pixels = np.array(Image.new("RGB", (self.between(200, 400), 300), colour), float)
        pixels += np.linspace(-1, 1, 300)[:, None, None] * self.pick([0, 0, 8, 40])
        pixels += self._numbers.normal(0, self.pick([0, 0, 2, 6]), pixels.shape)
        return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), "a blank image"

    def _theme(self, dark: float = 0.25) -> str:
        if self._random.random() < dark:
            return f"background:{self.colour(0.02, 0.14)};color:#ddd"
        return f"background:{self.colour(0.95, 1)}"

    def _window_bar(self) -> str:
        address = f'<span style="background:#fff;padding:3px 12em 3px 1em">{self.text(1, 3)}</span>'
        browser, menu = f"● ● ● &emsp; ← → {address}", "File &ensp; Edit &ensp; View &ensp; Help"
        bar = _div("background:#ddd;color:#444;padding:8px", self.pick([browser, menu]))
        return self.pick(["", bar])

    def _card(self) -> str:
        photo = base64.b64encode(self.pick(self._photos).read_bytes()).decode()
        picture = f'<img width=100% src="data:image/jpeg;base64,{photo}">'
        return _div("flex:1", f"{picture}<b>{self.text(1, 4)}</b><br>{self.text(0, 12)}")

    def _cells(self, rows: int) -> str:
        columns = self.between(2, 8)
        cells = self.several(columns + 1, columns + 1, lambda: f"<th>{self.text(1, 1)}")

        def row() -> str:
            name = self.text(1, 2)
            numbers = self.several(columns, columns, lambda: f"<td>{self.between(0, 9999)}")
            return f"<tr><td>{name}{numbers}"

        cells += self.several(rows, rows, row)
        style = f"cellpadding={self.between(2, 8)} rules={self.pick(['all', 'rows'])}"
        return f'<table width=100% {style}><tr bgcolor="{self.colour(0.5, 0.9)}">{cells}</table>'

    def _shot(self, html: str, width: int, height: int, style: str) -> Image.Image:
        self._page.set_viewport_size({"width": width, "height": height})
        font = f"font:{self.between(11, 18)}px '{self.pick(FONTS)}'"
        self._page.set_content(
            f'<!doctype html><body style="margin:0;overflow:hidden;{font};{style}">{html}'
        )
        return Image.open(io.BytesIO(self._page.screenshot(type="jpeg", quality=90)))
