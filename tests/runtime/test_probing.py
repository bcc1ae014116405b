import pytest

from gla.bundle.reader import open_bundle
from gla.errors import WrongEngineError
from gla.runtime.onnx_encoder import OnnxEncoder
from gla.runtime.probing import check_encoder
from tests.support.stored import BUNDLE


class OnlyTheFirstPhoto(OnnxEncoder):
    def encode(self, pixels):
        return super().encode(pixels[[0] * len(pixels)])


@pytest.mark.parametrize("batch_size", [2, 5])
def test_a_probe_of_one_photo_catches_an_encoder_that_mixes_up_a_batch(batch_size):
    bundle = open_bundle(BUNDLE)
    check_encoder(OnnxEncoder(bundle, 1), bundle, batch_size)
    with pytest.raises(WrongEngineError, match=f"at batch {batch_size}: its scene row"):
        check_encoder(OnlyTheFirstPhoto(bundle, 1), bundle, batch_size)
