import pytest

from gla.datasets.images import Names, coco_id


@pytest.mark.parametrize(
    ("path", "image_id"),
    [
        ("val2014/COCO_val2014_000000000042.jpg", 42),
        ("0.png", 0),
        ("cam2frame7.jpg", 7),
        ("7/cat.jpg", None),
        ("03fa9c1b52.jpg", None),
        ("x7k2m19.jpg", None),
    ],
)
def test_a_coco_id_is_the_number_that_ends_a_name_which_is_no_hash(path, image_id):
    assert coco_id(path) == image_id


def test_a_number_is_an_id_and_text_is_a_name_or_a_stem():
    names = Names(["7.jpg", "in/a7.jpg", "Cat.png"])
    assert names.meant_by(7) == ["7.jpg", "in/a7.jpg"]
    assert names.meant_by("7") == ["7.jpg"]
    assert names.meant_by("cat") == names.meant_by("cat.PNG") == ["Cat.png"]
    assert names.meant_by("dog") == []
