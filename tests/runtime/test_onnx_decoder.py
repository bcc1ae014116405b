from dataclasses import replace

import onnx
import pytest

from gla.bundle.manifest import DECODER_PREPARE, DECODER_STEP
from gla.bundle.reader import Bundle, open_bundle
from gla.core.search import SearchOptions
from gla.export.fold import shape_of
from gla.export.graphs import decoder_graphs
from gla.runtime.onnx_decoder import OnnxDecoder
from tests.support.agreement import assert_agrees
from tests.support.search_rules import BackendRules
from tests.support.stored import BUNDLE
from tests.support.tiny import make_decoder, make_features, reference_of


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    built = {}

    def onnx_decoder(decoder, vocabulary):
        key = decoder.config, decoder.output.bias.sum().item()
        if key not in built:
            folder = tmp_path_factory.mktemp("graphs")
            for name, graph in zip(
                (DECODER_PREPARE, DECODER_STEP), decoder_graphs(decoder, 11), strict=True
            ):
                onnx.save(graph, folder / name)
            manifest = replace(open_bundle(BUNDLE).manifest, decoder=shape_of(decoder.config, 11))
            built[key] = OnnxDecoder(Bundle(folder, manifest, vocabulary), 1)
        return built[key]

    return onnx_decoder


class TestOnnxSearch(BackendRules):
    pass


def test_the_papers_variants_export(build):
    model = make_decoder(widths=(5, 6, 7, None), attends_to="local", image_in_candidate=False)
    assert_agrees(reference_of(*model), build(*model), *make_features(0, 3), SearchOptions())
