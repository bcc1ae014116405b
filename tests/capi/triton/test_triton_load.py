"""Many clients at once, a new version among them, and stopping."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from tritonclient.utils import InferenceServerException

from tests.capi.triton.server import PROTOCOLS, add_model, in_python, texts, wait_until
from tests.support.every_option import bundle_with_defaults
from tests.support.pictures import encoded, pictures

NEAR_TIE = 1e-3
CLIENTS = [*PROTOCOLS] * 8


def assert_same(answer, expected):
    if expected.error:
        assert "photo 0: " in str(answer)
        return
    beam = (expected, *expected.alternatives)
    assert texts(answer)[0] in [c.text for c in beam if expected.score - c.score <= NEAR_TIE]
    assert answer.as_numpy("score").item() == pytest.approx(expected.score, abs=NEAR_TIE)


def test_two_thousand_requests_from_sixteen_clients_are_neither_lost_nor_crossed(server, load):
    files = [encoded(photo) for photo in pictures(250, (48, 48))]
    files[5::10] = [file[: len(file) * i // 30] for i, file in enumerate(files[5::10])]
    choices = [{}, {"beam_size": 1}, {"max_length": 5}, {"prefix": "w7"}]
    by_choice = [in_python(files, **options) for options in choices]
    requests = [
        (file, options, captions[i])
        for i, file in enumerate(files)
        for options, captions in zip(choices, by_choice, strict=True)
    ] * 2
    # Or a crossed answer could pass.
    assert len({round(c.score, 2) for captions in by_choice for c in captions if not c.error}) > 400

    def send(protocol, share):
        answers = []
        with server.client(protocol) as client:
            for file, options, _ in share:
                try:
                    answers.append(client.ask([file], options, "busy"))
                except InferenceServerException as refusal:
                    answers.append(refusal)
        return answers

    load("busy")
    shares = [requests[start : start + 125] for start in range(0, 2000, 125)]
    with ThreadPoolExecutor(len(CLIENTS)) as pool:
        answers = [answer for share in pool.map(send, CLIENTS, shares) for answer in share]
    for answer, (_, _, expected) in zip(answers, requests, strict=True):
        assert_same(answer, expected)
    assert server.metric("nv_inference_request_success", "busy") == 1800
    assert server.metric("nv_inference_request_failure", "busy") == 200
    assert server.metric("nv_inference_exec_count", "busy") < 2000


def test_a_new_version_takes_over_under_load(server, load, repository):
    load("changing")
    second = bundle_with_defaults(repository.parent / "second-version", {"prefix": "w7 w3"})
    files = [encoded(photo) for photo in pictures(len(CLIENTS), (48, 48))]
    expected = {"1": in_python(files), "2": in_python(files, second)}
    all_answered, loading_is_over = threading.Barrier(len(CLIENTS) + 1, timeout=600), []

    def send(number, protocol):
        versions, is_last = [], False
        with server.client(protocol) as client:
            while not is_last:
                is_last = bool(loading_is_over)
                answer = client.ask([files[number]], model="changing")
                header = answer.get_response()
                version = header["model_version"] if protocol == "http" else header.model_version
                assert_same(answer, expected[version][number])
                versions.append(version)
                if len(versions) == 1:
                    all_answered.wait()
        return versions

    with ThreadPoolExecutor(len(CLIENTS)) as pool, server.client() as client:
        histories = pool.map(send, range(len(CLIENTS)), CLIENTS)
        try:
            all_answered.wait()
            (repository / "changing" / "2").symlink_to(second)
            client.triton.load_model("changing")
        finally:
            loading_is_over.append(True)
        for versions in histories:
            assert (versions[0], versions[-1], sorted(versions)) == ("1", "2", versions)
        assert not client.triton.is_model_ready("changing", "1")


def test_a_request_that_is_cancelled_while_it_waits_for_an_instance_is_not_run(
    start_triton, stand_in_onnxruntime, tmp_path, monkeypatch
):
    gate, record, models = tmp_path / "gate", tmp_path / "record", tmp_path / "models"
    for name, value in (stand_in_onnxruntime | {"STAND_IN_GATE": gate}).items():
        monkeypatch.setenv(name, str(value))
    # With no batch axis there is no dynamic batcher, which would drop the request itself.
    photo = 'input { name: "photo" data_type: TYPE_STRING dims: [1, 1] }'
    models.mkdir()
    add_model(models, "gla", photo + "instance_group { kind: KIND_CPU count: 1 }")
    files = [encoded(photo) for photo in pictures(1)]
    with (
        start_triton(models, "--log-verbose=1") as server,
        server.client("grpc") as client,
        ThreadPoolExecutor(1) as pool,
    ):
        try:
            running = pool.submit(server.ask, files)
            wait_until(lambda: "run=" in record.read_text())
            waiting = client.triton.async_infer("gla", client.input_of(files), lambda **_: None)
            wait_until(lambda: server.metric("nv_inference_pending_request_count", "gla") == 1)
            waiting.cancel()
            wait_until(lambda: "Issuing cancellation" in server.log.read_text())
        finally:
            gate.touch()
        assert texts(running.result()) == texts(server.ask(files))
        assert record.read_text().count("run=") == 2
        assert server.metric("nv_inference_request_success", "gla") == 2


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_sigterm_finishes_the_requests_in_flight(start_triton, tmp_path, protocol):
    # The batcher holds them while the signal is sent.
    add_model(tmp_path, "gla", "dynamic_batching { max_queue_delay_microseconds: 2000000 }")
    files = [encoded(photo) for photo in pictures(4, (48, 48))]
    with start_triton(tmp_path) as server, ThreadPoolExecutor(len(files)) as pool:
        answers = []

        def all_are_held():
            if all(answer.done() for answer in answers):  # at first, or if the moment was missed
                assert not any(answer.exception() for answer in answers)
                answers[:] = [pool.submit(server.ask, [file], protocol=protocol) for file in files]
            return server.metric("nv_inference_pending_request_count", "gla") == len(files)

        wait_until(all_are_held)
        server.process.terminate()
        for answer, expected in zip(answers, in_python(files), strict=True):
            assert_same(answer.result(), expected)
        assert server.process.wait(600) == 0
