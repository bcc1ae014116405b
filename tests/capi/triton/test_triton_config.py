"""config.pbtxt, and what the backend fills in."""

import pytest
from tritonclient.utils import InferenceServerException

from tests.capi.triton.server import PROTOCOLS, add_model, texts
from tests.support.pictures import encoded, pictures

FILES = [encoded(photo) for photo in pictures(3)]
PHOTO = 'input { name: "photo" data_type: TYPE_STRING dims: -1 }'
CAPTION = 'output { name: "caption" data_type: TYPE_STRING dims: -1 }'


def test_the_backends_name_is_enough(server, load):
    config = load("plain")
    tensors = {t["name"]: (t["data_type"], t["dims"]) for t in config["input"] + config["output"]}
    text = ("TYPE_STRING", [1])
    assert tensors == {"photo": text, "caption": text, "details": text, "score": ("TYPE_FP32", [1])}
    assert config["max_batch_size"] == 32
    assert config["dynamic_batching"]["preferred_batch_size"] == [4]
    assert config["dynamic_batching"]["max_queue_delay_microseconds"] == 0
    assert [(g["kind"], g["count"]) for g in config["instance_group"]] == [("KIND_CPU", 2)]
    assert server.log.read_text().count("plain version 1: encoder ") == 1  # one copy for both
    assert len(texts(server.ask(FILES[:1] * 32, model="plain"))) == 32


def test_what_the_file_sets_is_kept(server, load):
    config = load(
        "tuned",
        "max_batch_size: 8 instance_group { kind: KIND_CPU count: 3 }"
        'parameters { key: "batch_size" value { string_value: "6" } }'
        'parameters { key: "threads" value { string_value: "1024" } }',
    )
    assert (config["max_batch_size"], config["instance_group"][0]["count"]) == (8, 3)
    assert config["dynamic_batching"]["preferred_batch_size"] == [6]
    assert "tuned version 1: threads is 1024, but" in server.log.read_text()


def test_outputs_take_the_shape_of_an_input_with_no_batch_axis(server, load):
    assert load("unbatched", PHOTO)["max_batch_size"] == 0
    answer = server.ask(FILES, model="unbatched", shape=-1)
    assert (answer.as_numpy("score").shape, texts(answer)) == ((3,), texts(server.ask(FILES)))
    assert texts(server.ask([], model="unbatched", shape=0)) == []


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('parameters { key: "beam" value { string_value: "2" } }', "parameter 'beam'"),
        ('parameters { key: "threads" value { string_value: "2x" } }', "threads is '2x'"),
        ('parameters { key: "batch_size" value { string_value: "257" } }', "batch_size is 257"),
        (PHOTO.replace("photo", "image"), "no input named 'image'"),
        (CAPTION.replace("caption", "score"), "score must be TYPE_FP32"),
        ("instance_group { kind: KIND_MODEL }", "KIND_CPU or KIND_GPU"),
        ("response_cache { enable: true }", "response_cache, whose key leaves out"),
    ],
)
def test_a_wrong_configuration_is_refused_at_load(load, tmp_path, config, message):
    with pytest.raises(InferenceServerException, match=message):
        load(tmp_path.name, config)


def test_forwarded_headers_pass_once_the_model_names_them(server, start_triton, tmp_path):
    names = '"X-Trace , x-tenant, beam_size"'
    listed = f'parameters {{ key: "ignored_parameters" value {{ string_value: {names} }} }}'
    add_model(tmp_path, "gla", listed + "response_cache { enable: false }")
    patterns = [f"--{protocol}-header-forward-pattern=^x-t.*" for protocol in PROTOCOLS]
    with start_triton(tmp_path, *patterns) as forwarding:
        for protocol in PROTOCOLS:
            options = {"protocol": protocol, "headers": {"x-trace": "1", "x-tenant": "a"}}
            assert texts(forwarding.ask(FILES, **options)) == texts(server.ask(FILES))
            with pytest.raises(InferenceServerException, match=r"'x-team'.* ignored_parameters"):
                forwarding.ask(FILES, protocol=protocol, headers={"x-team": "b"})
        with pytest.raises(InferenceServerException, match="beam_size is 17"):  # never ignored
            forwarding.ask(FILES, {"beam_size": 17})


def test_a_damaged_bundle_is_refused_at_load(load, bundle_copy):
    (bundle_copy / "encoder.onnx").write_bytes(b"cut")
    with pytest.raises(InferenceServerException, match=r"encoder\.onnx: damaged"):
        load("damaged", bundle=bundle_copy)


def test_without_auto_complete_the_file_lists_the_tensors(server, start_triton, tmp_path):
    add_model(tmp_path, "whole", PHOTO + CAPTION)
    add_model(tmp_path, "bare")
    flags = "--disable-auto-complete-config", "--exit-on-error=false"
    with start_triton(tmp_path, *flags) as strict:
        assert texts(strict.ask(FILES, model="whole", shape=-1)) == texts(server.ask(FILES))
        assert "must list the input and outputs" in strict.log.read_text()
