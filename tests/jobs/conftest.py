import pytest

from tests.support.captioning import save_photos
from tests.support.photo_managers import running_exiftool


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def names():
    return save_photos("photos", 6)


@pytest.fixture(scope="session")
def exiftool():
    with running_exiftool() as running:
        yield running
