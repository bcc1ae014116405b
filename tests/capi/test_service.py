"""The example service, on loopback."""

import contextlib
import http.client
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import pytest

import gla
from tests.capi.builds import run
from tests.support.every_option import EVERY_OPTION, PHOTOS, expected_texts
from tests.support.pictures import encoded, picture
from tests.support.stored import BUNDLE, KEYWORD_BUNDLE

PHOTO = encoded(picture(0), "JPEG")
NEAR_TIE = 1e-3


class Service:
    def __init__(self, process):
        self.process = process
        address = re.fullmatch(r"http://127\.0\.0\.1:(\d+)/caption\n", process.stdout.readline())
        self.port = int(address[1])

    def ask(self, body, path="/caption", method="POST", headers=()):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)
        with contextlib.closing(connection):
            connection.request(method, path, body, dict(headers))
            response = connection.getresponse()
            return response.status, json.load(response)

    def resident_kilobytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s+(\d+)", status)[1])


@pytest.fixture
def serve(release):
    processes = []

    def start(*flags, bundle=BUNDLE):
        command = [release / "gla_serve", bundle, "--port=0", "--timeout-ms=600000", *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(subprocess.Popen(command, text=True, **pipes))
        return Service(processes[-1])

    yield start
    for process in processes:
        process.terminate()
        errors = process.communicate(timeout=600)[1]
        assert (process.returncode, len(errors.splitlines())) == (0, 1), errors


def assert_serial(answer, serial):
    code, body = answer
    if serial.status != "GLA_OK":
        assert (code, body) == (422, {"status": serial.status, "error": serial.message})
        return
    best = serial.captions[0].score
    assert code == 200
    assert body["caption"] in [c.text for c in serial.captions if best - c.score <= NEAR_TIE]
    assert body["score"] == pytest.approx(best, abs=NEAR_TIE)


def test_two_thousand_requests_get_the_serial_results_in_flat_memory(serve, captioner):
    files = [encoded(picture(i, (40 + i % 40, 30 + i // 40)), "JPEG") for i in range(1000)]
    files[5::10] = [file[: len(file) * i // 100] for i, file in enumerate(files[5::10])]
    requests = [(file, 1 + i % 3) for i, file in enumerate(files)]
    serial = [captioner.caption([file], beam_size=beam)[0] for file, beam in requests]
    assert sum(result.status != "GLA_OK" for result in serial) == 100

    service, answers, memory = serve(), [], []
    with ThreadPoolExecutor(8) as pool:
        for part in (requests[:200], requests[200:] + requests):
            answers += pool.map(lambda r: service.ask(r[0], f"/caption?beam={r[1]}"), part)
            memory.append(service.resident_kilobytes())
    for answer, expected in zip(answers, serial * 2, strict=True):
        assert_serial(answer, expected)
    assert memory[1] < 1.05 * memory[0]


def test_past_capacity_it_answers_busy_and_then_recovers(serve, captioner):
    slow = encoded(picture(0, (1500, 1500)))
    service = serve("--queue-size=1")
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(service.ask, [slow] * 48))
    assert {code for code, _ in answers} == {200, 503}
    assert {body["status"] for code, body in answers if code == 503} == {"GLA_BUSY"}
    (serial,) = captioner.caption([slow])
    for answer in [service.ask(slow), *(answer for answer in answers if answer[0] == 200)]:
        assert_serial(answer, serial)


def test_each_wrong_request_gets_its_code(serve):
    service = serve()
    too_large = (32 << 20) + 1
    assert service.ask(PHOTO, "/")[0] == 404
    assert service.ask(None, method="GET")[0] == 405
    assert service.ask(b"")[0] == 422
    assert service.ask(None, headers={"Content-Length": str(too_large)})[0] == 413
    assert service.ask(iter([bytes(too_large)]))[0] == 413  # chunked, so its size is not told
    for beam in ("0", "17", "three", "", "4294967299"):
        code, body = service.ask(PHOTO, f"/caption?beam={beam}")
        assert (code, "beam" in body["error"]) == (400, True)
    assert service.ask(iter([PHOTO[:100], PHOTO[100:]])) == service.ask(PHOTO)
    assert service.ask(PHOTO)[0] == 200
    assert serve("--timeout-ms=0").ask(PHOTO)[0] == 504


def test_it_takes_every_search_option_and_names_what_it_ignored(serve):
    service, query = serve(), urlencode(EVERY_OPTION, doseq=True)
    for photo, expected in zip(PHOTOS, expected_texts(), strict=True):
        code, body = service.ask(encoded(photo), f"/caption?{query}")
        assert [each["caption"] for each in (body, *body["alternatives"])] == expected
        assert (code, "ignored" in body) == (200, False)

    plain = service.ask(PHOTO)[1]
    assert plain.keys() == {"caption", "score", "confidence", "keywords"}
    assert (plain["confidence"], plain["keywords"]) == (None, [])
    ignored = {"ignored": ["beams", "top_k", "(not UTF-8)"]}
    assert service.ask(PHOTO, "/caption?beams=5&top_k&%ff=1&") == (200, plain | ignored)
    first = plain["caption"].split()[0]
    assert first not in service.ask(PHOTO, f"/caption?ban={first}")[1]["caption"].split()
    for name, value in [
        ("length_penalty", "long"),
        ("length_penalty", "-32768"),
        ("min_length", "-32768"),
        ("prefix", "zebra"),
        ("prefix", "%ff"),
        ("ban", "w1" + "&ban=w1" * 256),
    ]:
        code, body = service.ask(PHOTO, f"/caption?{name}={value}")
        assert (code, name in body["error"]) == (400, True)


def test_it_gives_pythons_keywords_and_confidence(serve):
    photo = encoded(picture(0))
    with gla.Captioner(KEYWORD_BUNDLE, "cpu") as captioner:
        expected = captioner.caption(photo)
    _, body = serve(bundle=KEYWORD_BUNDLE).ask(photo)
    assert body["keywords"] == list(expected.keywords) != []
    assert body["confidence"] == pytest.approx(expected.confidence, abs=1e-4)


def test_it_listens_on_loopback_only_and_explains_a_failure_to_start(serve, release):
    port = serve().port
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    listening = [s[1] for s in sockets if s[1].endswith(f":{port:04X}") and s[3] == "0A"]
    assert listening == [f"0100007F:{port:04X}"]

    program = release / "gla_serve"
    assert "cannot listen" in run(program, BUNDLE, f"--port={port}", status=1).stderr
    assert "no such folder" in run(program, "absent", status=1).stderr
    assert "usage" in run(program, BUNDLE, "--port=65536", status=2).stderr
