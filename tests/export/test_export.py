import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper

import gla
from gla.bundle.manifest import CONTENTS, GPU_ENCODER, MANIFEST, MANIFEST_CHECKSUM, PROBE
from gla.bundle.reader import open_bundle
from gla.cli.export import main
from gla.core.vocabulary import Vocabulary
from gla.export import exporter
from gla.export import precision as precisions
from gla.export.fold import fold
from gla.model.decoder import State
from gla.parity.operators import shape_faults
from gla.runtime.onnx_session import import_onnxruntime
from tests.support.pictures import encoded, picture, pictures
from tests.support.stored import BUNDLE, ROOT
from tests.support.tiny import make_features


@pytest.fixture
def export(graphs, checkpoint_folder, tmp_path):
    (tmp_path / "photos").mkdir()
    for seed in range(4):
        (tmp_path / "photos" / f"{seed}.png").write_bytes(encoded(picture(seed)))

    def run(*options):
        arguments = [
            checkpoint_folder,
            "-o",
            tmp_path / "out" / "bundle",
            "--photos",
            tmp_path / "photos",
        ]
        return CliRunner().invoke(
            main, list(map(str, [*arguments, *options])), catch_exceptions=False
        )

    return run


def assert_refused(result, tmp_path, message):
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr.splitlines()[-1]
    assert list((tmp_path / "out").iterdir()) == []


def scale_weight(graph, node_name, factor):
    weights = {tensor.name: tensor for tensor in graph.graph.initializer}
    node = next(n for n in graph.graph.node if node_name in n.name and n.input[-1] in weights)
    weight = weights[node.input[1]]
    weight.CopyFrom(
        numpy_helper.from_array(numpy_helper.to_array(weight) * np.float32(factor), weight.name)
    )


def run_graph(graph, *inputs):
    session = import_onnxruntime().InferenceSession(
        graph.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    return session.run(
        None, {i.name: np.asarray(v) for i, v in zip(graph.graph.input, inputs, strict=True)}
    )


@pytest.mark.parametrize("rows", [1, 2, 3, 7])
@torch.no_grad()
def test_every_graph_equals_pytorch_at_any_batch_size(traced, checkpoint, encoder, rows):
    pixels = torch.tensor(np.stack(pictures(rows, (48, 48))))
    features, mask = map(torch.tensor, make_features(0, rows))
    words, state = torch.arange(rows), torch.randn(4, rows, 21, generator=torch.manual_seed(0))
    memory = checkpoint.decoder.prepare(features, mask)
    *results, new_state = checkpoint.decoder.step(words[:, None], State(*state[:, :, None]), memory)
    cases = (
        ([pixels], encoder(pixels).outputs().values()),
        ([features, mask], memory),
        ([words, *state, *memory], [part[:, 0] for part in (*results, *new_state)]),
    )
    for graph, (inputs, expected) in zip(traced, cases, strict=True):
        for found, wanted in zip(run_graph(graph, *inputs), expected, strict=True):
            torch.testing.assert_close(torch.tensor(found), wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("precision", "stored"), [("fp32", TensorProto.FLOAT), ("fp16", TensorProto.FLOAT16)]
)
def test_an_export_is_whole_and_in_its_precision(export, tmp_path, precision, stored):
    assert export("--precision", precision).exit_code == 0
    folder = tmp_path / "out" / "bundle"
    assert {path.name for path in folder.iterdir()} == {
        MANIFEST,
        MANIFEST_CHECKSUM,
        PROBE,
        *CONTENTS,
    }
    manifest = json.loads((folder / MANIFEST).read_text())
    assert (manifest["image_size"], manifest["parity"][0]["photos"]) == (48, 4)
    assert open_bundle(folder).read_weights()[
        "from_layer2"
    ].dtype == helper.tensor_dtype_to_np_dtype(stored)
    for path in folder.glob("*.onnx"):
        graph = onnx.load(path)
        onnx.checker.check_model(graph, full_check=True)
        assert not list(shape_faults(graph))
        assert max(graph.graph.initializer, key=lambda w: np.prod(w.dims)).data_type == stored
        assert str(ROOT).encode() not in path.read_bytes()
    with gla.Captioner(folder, "cpu") as captioner:
        assert captioner.backend.precision == precision
        assert (
            captioner.caption(picture(0)).text
            == gla.Captioner(BUNDLE, "cpu").caption(picture(0)).text
        )


def test_an_int8_export_checks_both_of_its_encoders(export, tmp_path):
    result = export("--precision", "int8")
    assert result.exit_code == 0, result.stderr
    bundle = open_bundle(tmp_path / "out" / "bundle")
    assert bundle.manifest.gpu_encoder == GPU_ENCODER
    verdict, calibration, warning = result.stdout.splitlines()
    assert "each layer is the model's" in verdict
    assert "calibrated on 4 photos" in calibration
    assert "give more --photos" in warning
    inspected = CliRunner().invoke(main, ["--inspect", str(bundle.folder)]).stdout
    assert f"{GPU_ENCODER} simulated" in inspected
    assert "largest int8 kernel error" in inspected
    assert gla.Captioner(bundle.folder, "cpu").backend.precision == "int8"


def test_cpu_only_leaves_out_the_gpus_graph(export, tmp_path):
    assert "does not go with" in export("--cpu-only", "--tensorrt").stderr
    assert export("--precision", "int8", "--cpu-only").exit_code == 0
    assert not (tmp_path / "out" / "bundle" / GPU_ENCODER).exists()


@pytest.mark.parametrize("form", ["cpu_nodes", "gpu_nodes"])
def test_the_gate_fails_when_an_int8_encoder_is_wrong(export, tmp_path, monkeypatch, form):
    right = getattr(precisions, form)

    def negated(plan, *nodes):
        written = right(plan, *nodes)
        for weight in plan.index.constants.values():
            if weight.data_type == TensorProto.INT8:
                weight.raw_data = (-numpy_helper.to_array(weight)).tobytes()
        return written

    monkeypatch.setattr(precisions, form, negated)
    assert_refused(export("--precision", "int8"), tmp_path, "parity failed at the layers stage")


@pytest.mark.parametrize("name", open_bundle(BUNDLE).manifest.decoder.tensor_shapes())
def test_the_gate_fails_when_one_folded_tensor_is_perturbed(export, tmp_path, monkeypatch, name):
    def perturbed(*arguments):
        weights = fold(*arguments)
        weights[name] += np.random.default_rng(0).normal(0, 0.01, weights[name].shape)
        return weights

    monkeypatch.setattr(exporter, "fold", perturbed)
    assert_refused(export(), tmp_path, "layers stage: decoder.safetensors: largest weight error")


@pytest.mark.parametrize(
    ("graph", "node", "message"),
    [
        (0, "class_labels_classifier", "at the objects stage"),
        (0, "scene.encoder.layer.0.mlp.fc2", "at the features stage"),
        (2, "decoder.output", "log-probabilities stage: the traced encoder + decoder"),
    ],
)
def test_the_gate_names_the_graph_stage_that_diverges(
    export, graphs, tmp_path, graph, node, message
):
    scale_weight(graphs[graph], node, 1.2)
    assert_refused(export(), tmp_path, message)


def test_the_gate_reads_the_words_that_were_written(export, tmp_path, monkeypatch):
    write = Vocabulary.write
    monkeypatch.setattr(
        Vocabulary, "write", lambda own, path: write(replace(own, words=own.words[::-1]), path)
    )
    assert_refused(
        export(), tmp_path, "at the identity stage: manifest.json: it has another vocabulary"
    )


def test_fp16_overflow_names_the_layer(export, graphs, tmp_path):
    scale_weight(graphs[0], "scene.encoder.layer.0.mlp.fc1", 3e4)
    message = "(limit 65504), at layer scene.encoder.layer.0.mlp.fc1/"
    assert_refused(export("--precision", "fp16"), tmp_path, message)


def test_an_existing_bundle_needs_force_and_survives_a_failed_export(export, graphs, tmp_path):
    assert export().exit_code == 0
    assert "pass --force" in export().stderr
    assert export("--force", "--precision", "fp16").exit_code == 0
    scale_weight(graphs[2], "decoder.output", 2)
    assert export("--force").exit_code == 1
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["bundle"]
    assert open_bundle(tmp_path / "out" / "bundle").manifest.precision == "fp16"


def test_the_gate_does_not_pass_on_unreadable_photos(export, tmp_path):
    for photo in (tmp_path / "photos").iterdir():
        photo.write_bytes(b"")
    assert_refused(export(), tmp_path, "none of the photos")


@pytest.mark.parametrize("operator", ["If", "Loop", "NonZero", "NonMaxSuppression", "RoiAlign"])
def test_operators_that_tensorrt_cannot_take_are_refused(graphs, operator):
    graphs[0].graph.node[3].op_type = operator
    assert operator in next(shape_faults(graphs[0]))


def test_inspect_prints_what_a_bundle_holds():
    result = CliRunner().invoke(main, ["--inspect", str(BUNDLE)])
    for fact in ("fp32", "image_size 48", "43 words", "11 of 11 captions", "encoder.onnx"):
        assert fact in result.stdout
