"""Each mistake gets its status and a message, and the next call works."""

import math
import os
import re
import shutil

import numpy as np
import pytest

from tests.capi.binding import (
    HEADER,
    Captioner,
    Refusal,
    call,
    ffi,
    library,
    options_of,
    photo_fields,
    text,
)
from tests.capi.bundles import DAMAGE
from tests.support.pictures import picture
from tests.support.stored import BUNDLE, DATA

PHOTO = picture(0)
NULL = ffi.NULL


@pytest.fixture(autouse=True)
def the_next_call_works(captioner, capfd):
    before = captioner.caption([PHOTO])
    assert before[0].status == "GLA_OK"
    yield
    assert captioner.caption([PHOTO]) == before
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("case", DAMAGE)
def test_a_damaged_bundle_is_refused_with_the_cause(bundle_copy, case):
    damage, message = DAMAGE[case]
    damage(bundle_copy)
    with pytest.raises(Refusal, match=f"^GLA_BAD_BUNDLE: {bundle_copy}.*{message}") as refusal:
        Captioner(bundle_copy)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("name", ["模型 café 🐕", os.fsdecode(b"latin-\xe9")])
def test_a_path_need_not_be_ascii(captioner, tmp_path, name):
    with pytest.raises(Refusal, match=f"GLA_BAD_BUNDLE: .*{name}: no such folder"):
        Captioner(tmp_path / name)
    with Captioner(shutil.copytree(BUNDLE, tmp_path / name)) as moved:
        assert moved.caption([PHOTO]) == captioner.caption([PHOTO])
    with Captioner(shutil.copytree(DATA / "format-3/fused-int8", tmp_path / name / name)) as fused:
        assert fused.caption([PHOTO])[0].status == "GLA_OK"


def test_null_is_refused_or_ignored_everywhere(captioner):
    lib, opened = library(), captioner.handle
    stale = ffi.cast("void*", 16)
    handle, results = ffi.new("gla_captioner**", stale), ffi.new("gla_results**", stale)
    fields = photo_fields(PHOTO)
    photo = ffi.new("gla_photo*", fields)
    for name, function, *arguments in [
        ("bundle", lib.gla_open, NULL, NULL, handle),
        ("captioner", lib.gla_open, bytes(BUNDLE), NULL, NULL),
        ("captioner", lib.gla_caption_photos, NULL, photo, 1, NULL, results),
        ("photos", lib.gla_caption_photos, opened, NULL, 1, NULL, results),
        ("results", lib.gla_caption_photos, opened, photo, 1, NULL, NULL),
    ]:
        with pytest.raises(Refusal, match=f"GLA_INVALID_ARGUMENT: {name} is NULL"):
            call(function, *arguments)
        assert function(*arguments, NULL) == lib.GLA_INVALID_ARGUMENT
    assert handle[0] == results[0] == NULL

    assert lib.gla_options_init(NULL, ffi.sizeof("gla_options")) == lib.GLA_INVALID_ARGUMENT
    assert lib.gla_call_options_init(NULL, 40) == lib.GLA_INVALID_ARGUMENT
    assert lib.gla_get_info(NULL) == lib.gla_results_get(NULL, 0) == NULL
    assert (lib.gla_results_count(NULL), text(lib.gla_error_message(NULL))) == (0, "")
    for free in (lib.gla_close, lib.gla_results_free, lib.gla_error_free):
        free(NULL)


@pytest.mark.parametrize("size", [0, 8, 39, 60, 2**64 - 1])
def test_a_wrong_struct_size_is_refused(captioner, size):
    lib = library()
    with pytest.raises(Refusal, match=f"GLA_INVALID_ARGUMENT: gla_options.struct_size is {size}"):
        Captioner(struct_size=size)
    with pytest.raises(Refusal, match=r"GLA_INVALID_ARGUMENT: gla_call_options\.struct_size"):
        captioner.caption([PHOTO], struct_size=size)
    with pytest.raises(Refusal, match=r"GLA_INVALID_ARGUMENT: gla_photo\.struct_size"):
        captioner.caption([(PHOTO, {"struct_size": size})] * 2)
    with pytest.raises(Refusal, match=r"GLA_INVALID_ARGUMENT: photos\[1\].struct_size"):
        captioner.caption([PHOTO, (PHOTO, {"struct_size": size})])
    assert lib.gla_options_init(options_of("gla_options"), size) == lib.GLA_INVALID_ARGUMENT


def test_a_later_headers_structs_work_until_a_new_field_is_set(captioner):
    lib, results = library(), ffi.new("gla_results**")
    step, photo_step = ffi.sizeof("gla_call_options") + 8, ffi.sizeof("gla_photo") + 8
    memory, photos = ffi.new("char[]", b"\xff" * step), ffi.new("char[]", 2 * photo_step)
    options = ffi.cast("gla_call_options*", memory)
    assert lib.gla_call_options_init(options, step) == lib.GLA_OK
    fields = photo_fields((PHOTO, {"struct_size": photo_step}))
    for start in (0, photo_step):
        ffi.cast("gla_photo*", photos + start)[0] = fields
    arguments = (captioner.handle, ffi.cast("gla_photo*", photos), 2, options, results)

    call(lib.gla_caption_photos, *arguments)
    assert lib.gla_results_get(results[0], 1).status == lib.GLA_OK
    assert lib.gla_results_get(results[0], 2) == NULL
    lib.gla_results_free(results[0])
    memory[step - 1] = b"\1"
    with pytest.raises(Refusal, match="sets a field that this libgla lacks"):
        call(lib.gla_caption_photos, *arguments)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("device", [-1, 2]),
        ("encoder", [-1, 5]),
        ("decoder", [-1, 3]),
        ("gpu_index", [-1]),
        ("threads", [-1, 1025]),
        ("batch_size", [-1, 257]),
        ("batch_wait_us", [-1, 60_000_001]),
        ("queue_size", [-1, 65537]),
        ("log_level", [-1, 3]),
        ("reserved", [1]),
    ],
)
def test_an_option_outside_its_range_is_named(name, values):
    for value in values:
        with pytest.raises(Refusal, match=f"GLA_INVALID_ARGUMENT: {name} is {value}, but must"):
            Captioner(**{name: value})


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("beam_size", [0, 17]),
        ("min_length", [-1, 21]),
        ("max_length", [0, 257, 2**31 - 1]),
        ("n_best", [-1, 4]),
        ("no_repeat_ngram_size", [-1, 257]),
        ("banned_word_count", [-1]),
        ("length_penalty", [math.nan, math.inf, -10.5]),
    ],
)
def test_a_search_option_outside_its_range_is_named(captioner, name, values):
    for value in values:
        with pytest.raises(Refusal, match=f"GLA_INVALID_ARGUMENT: {name} "):
            captioner.caption([PHOTO], **{name: value})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"width": 0}, "width is 0"),
        ({"height": -1}, "height is -1"),
        ({"width": 2**31 - 1, "height": 2**31 - 1}, "a row takes 6442450941 bytes"),
        ({"height": 2**31 - 1, "stride": 2**31 - 1}, "size is 7680, but the rows take"),
        ({"stride": 0}, "stride is 0"),
        ({"stride": -192}, "stride is -192"),
        ({"size": 7679}, "size is 7679, but the rows take 7680 bytes"),
        ({"format": 6}, "format is 6"),
        ({"format": -1}, "format is -1"),
        ({"data": NULL}, "(?i)null"),
        ({"data": NULL, "format": 0}, "(?i)null"),
    ],
)
def test_absurd_pixels_fail_alone(captioner, changes, message):
    good, bad = captioner.caption([PHOTO, (PHOTO, changes)])
    assert (good.status, bad.status, bad.captions) == ("GLA_OK", "GLA_INVALID_ARGUMENT", [])
    assert re.search(message, bad.message)


def test_a_photo_past_the_limit_has_its_own_status(captioner):
    (result,) = captioner.caption([np.zeros((1, 1_000_001, 3), np.uint8)])
    assert result.status == "GLA_PHOTO_TOO_LARGE"


def test_an_absurd_count_is_refused_before_anything_is_read(captioner):
    arguments = (ffi.new("gla_photo*"), 2**64 - 1, NULL, ffi.new("gla_results**"))
    with pytest.raises(Refusal, match="GLA_INVALID_ARGUMENT: count is 18446744073709551615"):
        call(library().gla_caption_photos, captioner.handle, *arguments)


def test_every_status_has_its_name():
    listed = re.search(r"gla_status;\nenum \{(.*?)\};", HEADER.read_text(), re.DOTALL)[1]
    statuses = re.findall(r"(GLA_\w+) = (\d+)", listed)
    assert len(statuses) >= 13
    assert all(text(library().gla_status_name(int(value))) == name for name, value in statuses)
    assert text(library().gla_status_name(-1)) == "GLA_UNKNOWN_STATUS"
