import io
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import gla
from gla.core.results import Backend, Origin
from gla.explain import markup
from tests.support.captioning import caption, reseal
from tests.support.pictures import encoded, picture
from tests.support.stored import BUNDLE

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=alert(1)>\"'&amp;"
WEIGHTS = "all => all.map(e => +getComputedStyle(e).getPropertyValue('--now'))"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium (apt-get install chromium)")
    with sync_playwright() as playwright:
        no_network = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=chromium, args=no_network)


@pytest.fixture
def page(browser):
    page = browser.new_page(reduced_motion="reduce", offline=True)
    page.set_default_timeout(600_000)
    yield page
    page.close()


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The page of a wide photo, a broken one and a tall one, and their results."""
    folder = tmp_path_factory.mktemp("report")
    labels = [f"{MARKUP}{number}" for number in range(5)]
    bundle = reseal(shutil.copytree(BUNDLE, folder / "bundle"), labels=labels, untrained=True)
    names = [folder / f"{MARKUP}.png", folder / f"{MARKUP}.jpg", folder / os.fsdecode(b"\xe9.png")]
    contents = [encoded(picture(0, (300, 100))), b"", encoded(picture(1, (80, 120)))]
    for name, content in zip(names, contents, strict=True):
        name.write_bytes(content)
    assert caption(*names, "--bundle", bundle, "--explain", folder / "page.html").exit_code == 1
    return (folder / "page.html").as_uri(), gla.Captioner(bundle, "cpu").caption(names)


def assert_shows(card, weights):
    percent = pytest.approx(100 * weights, abs=0.51)
    assert np.array(card.locator(".gla-share").evaluate_all(WEIGHTS)) == percent
    assert np.array(card.locator(".gla-photo, .gla-box").evaluate_all(WEIGHTS)) == percent


def test_the_page_is_whole_by_itself_and_names_stay_text(page, report):
    address, (wide, _, tall) = report
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(address)
    assert ([url for url in requests if not url.startswith("data:")], complaints) == ([address], [])
    assert page.locator("img").evaluate_all("all => all.map(e => e.naturalWidth)") == [300, 80]
    headings = page.locator("h2").all_text_contents()
    assert headings == [f"{MARKUP}.png", f"{MARKUP}.jpg", "\ufffd.png"]
    labels = page.locator(".gla-name").filter(has_not_text="whole scene").all_text_contents()
    objects = wide.objects + tall.objects
    assert all(text.startswith(o.label) for text, o in zip(labels, objects, strict=True))
    others = page.locator(".gla-others span:first-child").all_text_contents()
    assert others == [other.text for other in wide.alternatives + tall.alternatives]
    assert "Not captioned" in page.locator(".gla-failed").text_content()
    assert page.get_by_text("Untrained model").is_visible()


@pytest.mark.parametrize("width", [1280, 340])
def test_boxes_lie_on_their_objects_in_any_window(page, report, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(report[0])
    for index, size in ((0, (300, 100)), (2, (80, 120))):
        card = page.locator("article").nth(index)
        card.scroll_into_view_if_needed()
        photo = card.locator("img").bounding_box()
        scale = photo["width"] / size[0]
        assert photo["height"] == pytest.approx(scale * size[1], abs=1)
        objects = report[1][index].objects
        assert objects
        for found, element in zip(objects, card.locator(".gla-box").all(), strict=True):
            box = element.bounding_box()
            left, top = box["x"] - photo["x"], box["y"] - photo["y"]
            edges = [left, top, left + box["width"], top + box["height"]]
            assert edges == pytest.approx([scale * edge for edge in found.box], abs=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_tab_reaches_every_word_and_the_pointer_wins_over_it(page, report):
    page.goto(report[0])
    for index in (0, 2):
        card, result = page.locator("article").nth(index), report[1][index]
        for word, weights in zip(result.words, result.attention, strict=True):
            page.keyboard.press("Tab")
            assert card.locator(":focus").text_content() == word
            assert card.locator("q:visible").all_text_contents() == [word]
            spoken = card.locator(":focus").get_attribute("aria-description")
            assert spoken.startswith(f"whole scene {round(100 * weights[0])}%")
            assert_shows(card, weights)
    card.locator(".gla-word").first.hover()
    assert_shows(card, result.attention[0])
    assert_shows(page.locator("article").first, report[1][0].attention.mean(0))


def test_in_a_notebook_a_word_lights_its_own_object(page, tmp_path):
    Image.new("L", (200, 100), 200).save(photo := tmp_path / "grey.png")
    halves = ((0, 0, 100, 100), (100, 0, 200, 100))
    result = replace(
        gla.Captioner(BUNDLE, "cpu").caption(photo, n_best=1),
        text=f"cat {MARKUP} outside",
        words=("cat", MARKUP, "outside"),
        objects=tuple(gla.DetectedObject("thing", 0.9, box) for box in halves),
        attention=np.array([[0, 1, 0], [0, 0.25, 0.75], [1, 0, 0]], np.float32),
    )
    other_cell = replace(result, _origin=Origin())._repr_html_()
    page.set_content(f"<h3>A heading</h3>{result._repr_html_()}{other_cell}")
    card = page.locator("article").first

    def lights(word):
        card.get_by_text(word, exact=True).first.hover()
        photo = Image.open(io.BytesIO(card.locator(".gla-photo").screenshot())).convert("L")
        return [photo.getpixel((photo.width * part // 4, photo.height // 2)) for part in (1, 3)]

    assert lights("cat") == pytest.approx([200, 80], abs=4)
    assert lights(MARKUP) == pytest.approx([101, 159], abs=4)
    assert lights("outside") == pytest.approx([200, 200], abs=4)
    assert page.locator("img").count() == 1
    assert page.locator("h3").first.evaluate("e => getComputedStyle(e).fontSize") == "18.72px"


def crowded(size, count=10, **fields):
    """A card of objects that share one corner, on a flat photo."""
    width, height = size
    boxes = [(i, i, width * (0.3 + i / 40), height * 0.9) for i in range(count)]
    labels = ["person", "teddy bear", "a very long name of a class", "dog"]
    objects = [gla.DetectedObject(labels[i % 4], 0.9, box) for i, box in enumerate(boxes)]
    words = ("two", "dogs", "and", "a", "teddy", "bear")
    attention = np.eye(1 + count, dtype=np.float32)[[0] * len(words)]
    result = gla.Caption(" ".join(words), words, (), -1.0, False, tuple(objects), attention)
    flat = encoded(np.full((height, width, 3), 200, np.uint8), "JPEG")
    return markup.card(replace(result, **fields), Origin(size=size), flat, "photo.jpg")


def page_of(*cards):
    start = markup.page_start(Backend("an encoder", "a decoder", "cpu", "fp32"))
    return start + "".join(cards) + markup.page_end(len(cards), len(cards), 6)


BOXES = """all => all.map(e => e.getBoundingClientRect())
  .map(r => [r.left, r.top, r.right, r.bottom])"""


@pytest.mark.parametrize("width", [1280, 390, 320])
def test_no_label_hides_another_and_tab_brings_the_photo_into_view(page, width):
    page.set_viewport_size({"width": width, "height": 700})
    sizes = [(600, 400), (400, 600), (600, 600), (1600, 200)]
    page.set_content(page_of(*map(crowded, sizes)))
    cards = page.locator("article").all()
    for card, size in zip(cards, sizes, strict=True):
        page.keyboard.press("Tab")
        (photo,) = np.array(card.locator(".gla-photo").evaluate_all(BOXES))
        assert 0 <= photo[1] < photo[3] <= 701
        labels = np.array(card.locator(".gla-label").evaluate_all(BOXES))
        assert len(labels) == 11 or size[0] == 1600  # a strip has room for only a few
        assert (labels[:, :2] > photo[:2] - 1).all()
        assert (labels[:, 2:] < photo[2:] + 1).all()
        overlaps = (labels[:, None, :2] + 1 < labels[None, :, 2:]).all(axis=2)
        assert (overlaps & overlaps.T).sum() == len(labels)  # each with itself
        card.locator(".gla-word").last.focus()


def test_the_scene_has_a_frame_and_a_word_lights_what_it_names(page):
    page.set_content(page_of(crowded((600, 400), 4)))

    def colours(word):
        page.get_by_text(word, exact=True).first.hover()
        photo = Image.open(io.BytesIO(page.locator(".gla-photo").screenshot())).convert("RGB")
        # The right edge, the background, the dog's box alone, and within every box.
        return [photo.getpixel((int(photo.width * x), 200)) for x in (0.995, 0.7, 0.36, 0.1)]

    frame, *others = colours("two")
    assert frame[2] > 2 * frame[0]
    assert np.array(others) == pytest.approx(200, abs=4)
    assert [red for red, *_ in colours("dogs")[1:]] == pytest.approx([80, 200, 200], abs=6)
    assert [red for red, *_ in colours("bear")[1:]] == pytest.approx([80, 80, 200], abs=6)
