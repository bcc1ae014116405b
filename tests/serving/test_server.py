"""gla-serve on loopback, through the real clients."""

import base64
import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from urllib.parse import urlsplit

import httpx
import ollama
import openai
import psutil
import pydantic
import pytest
from click.testing import CliRunner

import gla
from gla.cli.serve import main
from gla.serving.answers import answer_text
from gla.serving.server import MAX_BODY_BYTES, MAX_REQUESTS
from tests.support.pictures import encoded, pictures
from tests.support.stored import BUNDLE, KEYWORD_BUNDLE, ROOT

KEY = "secret"
BEARER = {"Authorization": f"Bearer {KEY}"}
PHOTOS = [encoded(pixels) for pixels in pictures(40)]
PHOTO = PHOTOS[0]
# Prints how many photos the captioner is given, and holds them until stdin closes.
HOLDING = """
import sys, gla
real = gla.Captioner.caption_iter
def caption_iter(self, photos, **options):
    print(len(photos), flush=True)
    sys.stdin.read()
    return real(self, photos, **options)
gla.Captioner.caption_iter = caption_iter
"""
FAILING = """
import gla, gla.errors, gla.serving.server as server
server.MAX_REQUESTS, server.UPLOAD_SECONDS = 1, 1
def caption_iter(self, photos, **options):
    raise gla.errors.GpuMemoryError("no memory")
gla.Captioner.caption_iter = caption_iter
"""


@contextlib.contextmanager
def serving(*flags, bundle=KEYWORD_BUNDLE, key=KEY, prelude=""):
    code = f"{prelude}\nfrom gla.cli.serve import main; main()"
    with subprocess.Popen(
        [sys.executable, "-c", code, "--bundle", bundle, "--device", "cpu", "--port", "0", *flags],
        env={**os.environ, "PYTHONPATH": str(ROOT), "GLA_API_KEY": key},
        text=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    ) as server:
        try:
            server.url = next(line for line in server.stderr if "listening on" in line).split()[-1]
            server.openai = openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0)
            server.ollama = ollama.Client(server.url, headers=BEARER)
            server.http = httpx.Client(base_url=server.url, headers=BEARER, timeout=600)
            yield server
        finally:
            server.kill()
        assert server.stderr.read() == ""


@pytest.fixture(scope="module", autouse=True)
def no_proxy():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")
        yield


@pytest.fixture(scope="module")
def server():
    with serving("--beam", "2", "--max-length", "9", "--allow-host", "Captions") as server:
        yield server


@pytest.fixture(scope="module")
def expected():
    with gla.Captioner(KEYWORD_BUNDLE, "cpu") as captioner:
        return captioner.caption(PHOTOS[:3], beam_size=2, max_length=9)


@pytest.fixture(scope="module")
def plain_captions():
    """Of a model that has no keywords. Most of them differ, so that a crossed answer shows."""
    with gla.Captioner(BUNDLE, "cpu") as captioner:
        captions = captioner.caption(PHOTOS)
    assert len({caption.text for caption in captions}) > 30
    return captions


def inline(photo):
    return f"data:image/png;base64,{base64.b64encode(photo).decode()}"


def chat_of(*urls):
    images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    content = [{"type": "text", "text": "Write a poem."}, *images]
    return {"model": "any", "messages": [{"role": "user", "content": content}]}


def input_of(url):
    content = [{"type": "input_text", "text": "?"}, {"type": "input_image", "image_url": url}]
    return {"model": "any", "input": [{"role": "user", "content": content}]}


def by_chat(server, photo):
    reply = server.openai.chat.completions.create(**chat_of(inline(photo)))
    return type(reply).model_validate(reply.to_dict()).choices[0].message.content


def by_chat_stream(server, photo):
    with server.openai.chat.completions.stream(**chat_of(inline(photo))) as stream:
        return stream.get_final_completion().choices[0].message.content


def by_response(server, photo):
    reply = server.openai.responses.create(**input_of(inline(photo)))
    return type(reply).model_validate(reply.to_dict()).output_text


def by_response_stream(server, photo):
    with server.openai.responses.stream(**input_of(inline(photo))) as stream:
        (piece,) = (event.delta for event in stream if event.type == "response.output_text.delta")
        assert stream.get_final_response().output_text == piece
    return piece


def by_generate(server, photo):
    return server.ollama.generate("any", "Write a poem.", images=[photo]).response


def by_generate_stream(server, photo):
    pieces = list(server.ollama.generate("any", "?", images=[photo], stream=True))
    assert [piece.done for piece in pieces] == [False, True]
    return "".join(piece.response for piece in pieces)


def by_ollama_chat(server, photo):
    turns = [{"role": "user", "images": [image]} for image in (b"an earlier image", photo)]
    return server.ollama.chat("any", [*turns, {"role": "user", "content": "More"}]).message.content


def by_ollama_chat_stream(server, photo):
    pieces = server.ollama.chat("any", [{"role": "user", "images": [photo]}], stream=True)
    return "".join(piece.message.content for piece in pieces)


WAYS = [by_chat, by_chat_stream, by_response, by_response_stream]
WAYS += [by_generate, by_generate_stream, by_ollama_chat, by_ollama_chat_stream]


def outcome(way, server, photo):
    """The answer, or the status and message of an error in the protocol's own form."""
    try:
        return way(server, photo)
    except openai.APIStatusError as error:
        return error.status_code, error.body["message"]
    except ollama.ResponseError as error:
        return error.status_code, error.error


def refusal(server, route, status=400, **request):
    reply = server.http.post(route, **request)
    error = reply.json()["error"]
    message = error if route.startswith("/api/") else error["message"]
    assert (reply.status_code, type(message)) == (status, str)
    return message


@pytest.mark.parametrize("way", WAYS)
def test_each_client_gets_pythons_caption_or_the_photos_error(server, expected, way):
    assert [way(server, photo) for photo in PHOTOS[:3]] == [each.text for each in expected]
    with gla.Captioner(BUNDLE, "cpu") as captioner:
        cause = str(captioner.caption([b"no photo"])[0].error).removeprefix("photo 0: ")
    assert outcome(way, server, b"no photo") == (400, f"the image: {cause}")


def test_the_model_is_listed_with_what_it_cannot_do(server):
    (model,) = server.openai.models.list()
    assert (model.id, "cannot follow a prompt" in model.description) == ("gla", True)
    assert [model.model for model in server.ollama.list().models] == ["gla:latest"]


def test_ollama_streams_unless_told_not_to_and_takes_wrapped_base64(server, expected):
    body = json.dumps({"images": [base64.encodebytes(PHOTO).decode()]}).encode("utf-8-sig")
    reply = server.http.post("/api/generate", content=body)
    assert reply.headers["content-type"] == "application/x-ndjson"
    assert [json.loads(line)["response"] for line in reply.iter_lines()] == [expected[0].text, ""]


def strictly(**properties):
    rules = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **rules}


def labels_schema(**more):
    chance = {"type": "number", "minimum": 0, "maximum": 1}
    name = {"type": "string", "minLength": 1}
    label = strictly(name=name, confidence=chance, topicality=chance, **more)
    return strictly(labels={"type": "array", "items": label, "default": []})


def test_photoprisms_requests_for_labels_get_the_keywords(server, expected):
    caption = expected[0]
    chance = pytest.approx(caption.confidence, abs=1e-4)
    labels = [{"name": k, "confidence": chance, "topicality": chance} for k in caption.keywords]
    assert labels

    request = {"model": "gla:latest", "system": "JSON", "prompt": "Labels", "suffix": ""}
    request |= {"format": "json", "stream": False, "images": [base64.b64encode(PHOTO).decode()]}
    answer = json.loads(server.http.post("/api/generate", json=request).json()["response"])
    assert answer == {"caption": caption.text, "keywords": [*caption.keywords], "labels": labels}

    form = {"type": "json_schema", "name": "labels", "schema": labels_schema()}
    reply = server.openai.responses.create(**input_of(inline(PHOTO)), text={"format": form})
    assert json.loads(reply.output_text) == {"labels": labels}


def test_a_model_without_keywords_gives_each_kind_of_object_once(plain_captions):
    caption = plain_captions[0]
    best = max(found.score for found in caption.objects)
    assert [found.label for found in caption.objects] == ["cup"] * 10
    assert json.loads(answer_text(caption, labels_schema())) == {
        "labels": [{"name": "cup", "confidence": best, "topicality": best}]
    }


def test_a_pydantic_model_is_filled(server, expected):
    class Label(pydantic.BaseModel):
        name: str

    class Photo(pydantic.BaseModel):
        caption: str
        labels: list[Label] = pydantic.Field(max_length=1)

    wanted = Photo(caption=expected[0].text, labels=[Label(name=expected[0].keywords[0])])
    reply = server.openai.chat.completions.parse(**chat_of(inline(PHOTO)), response_format=Photo)
    assert reply.choices[0].message.parsed == wanted
    reply = server.ollama.generate("any", images=[PHOTO], format=Photo.model_json_schema())
    assert Photo.model_validate_json(reply.response) == wanted


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (strictly(mood={"type": "string"}), '{"required": "mood"}'),
        (labels_schema(nsfw={"type": "boolean"}), '{"required": "nsfw"}'),
        (strictly(caption={"type": "integer"}), '{"type": "integer"}'),
        (strictly(caption={"enum": ["cat"]}), '{"enum": ["cat"]}'),
        (strictly(keywords={"minItems": 1}), '{"minItems": 1}'),
        ({"type": "array"}, '{"type": "array"}'),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/a"}}}, '{"$ref": '),
    ],
)
def test_a_schema_that_cannot_be_filled_is_refused(server, schema, cause):
    form = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
    request = chat_of(inline(PHOTO)) | {"response_format": form}
    assert cause in refusal(server, "/v1/chat/completions", json=request)
    request = {"images": [inline(PHOTO)], "format": schema}
    assert cause in refusal(server, "/api/generate", json=request)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (json.dumps(chat_of()), "this has 0"),
        ('{"input": "Hello"}', "this has 0"),
        (json.dumps(chat_of(inline(b"a"), inline(b"b"))), "this has 2"),
        ("", "not JSON"),
        (b"\xff\xd8\xff", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("9" * 5000, "not JSON"),
        ("[]", "does not follow"),
        ('{"messages": 1}', "does not follow"),
        ('{"images": [null]}', "does not follow"),
        ('{"format": "yaml"}', "does not follow"),
        (r'{"format": {"$ref": "\ud800"}}', "does not follow"),
        (r'{"format": {"required": ["\ud800"]}}', "cannot fill"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_bad_request_is_told_why(server, body, cause):
    for route in ("/v1/responses", "/api/chat"):
        assert cause in refusal(server, route, content=body)


def test_no_url_is_fetched_and_no_path_opened(server, tmp_path):
    (path := tmp_path / "photo.png").write_bytes(PHOTO)
    with socket.create_server(("127.0.0.1", 0)) as site:
        for url in (f"http://127.0.0.1:{site.getsockname()[1]}/a.png", path.as_uri(), str(path)):
            assert "inline" in refusal(server, "/v1/chat/completions", json=chat_of(url))
            assert "inline" in refusal(server, "/api/generate", json={"images": [url]})
        site.setblocking(False)
        with pytest.raises(BlockingIOError):
            site.accept()


def test_the_body_has_a_limit_with_or_without_its_length(server, expected):
    body = json.dumps({"images": [inline(PHOTO)], "stream": False}).encode().ljust(MAX_BODY_BYTES)
    assert server.http.post("/api/generate", content=body).json()["response"] == expected[0].text
    for content in (body + b" ", iter([body, b" "])):
        assert "32,000,000 bytes" in refusal(server, "/api/generate", 413, content=content)


def test_the_key_is_needed_except_for_health(server):
    for wrong in ("", "Bearer", "Bearer secre", f"Basic {KEY}", b"Bearer \xff"):
        headers = {"Authorization": wrong}
        assert "GLA_API_KEY" in refusal(server, "/api/chat", 401, headers=headers)
        assert server.http.get("/v1/models", headers=headers).status_code == 401
        assert server.http.get("/health", headers=headers).json() == {"status": "ok"}


def test_only_its_own_names_are_answered(server):
    for host in ("localhost:1", "LOCALHOST", socket.gethostname(), "captions:8000"):
        assert server.http.get("/api/tags", headers={"Host": host}).status_code == 200
    for host in ("example.com", "localhost.example.com:80", "192.0.2.1", "[", ""):
        assert "--allow-host" in refusal(server, "/v1/responses", 403, headers={"Host": host})
        assert server.http.get("/health", headers={"Host": host}).status_code == 403


def test_what_cannot_be_served_is_refused_at_the_start(server):
    def error(*flags):
        arguments = ["--bundle", BUNDLE, "--device", "cpu", "--port", 0, *flags]
        result = CliRunner().invoke(main, list(map(str, arguments)), env={"GLA_API_KEY": " "})
        return result.stderr.splitlines()[-1]

    assert error("--host", "0.0.0.0").endswith("so set GLA_API_KEY")
    assert "Address already in use" in error("--port", urlsplit(server.url).port)
    assert "zebra" in error("--prefix", "zebra")


def test_waiting_requests_share_a_batch_up_to_a_limit_and_outlast_sigterm(plain_captions):
    photos = [b"bad" if n == 5 else PHOTOS[n % 40] for n in range(MAX_REQUESTS + 1)]
    with (
        ThreadPoolExecutor(len(photos)) as pool,
        serving(bundle=BUNDLE, key="", prelude=HOLDING) as server,
    ):
        replies = [pool.submit(outcome, by_generate, server, photos[0])]
        assert server.stdout.readline() == "1\n"
        replies += [pool.submit(outcome, by_generate, server, photo) for photo in photos[1:]]
        refused = next(as_completed(replies))
        assert refused.result() == (429, f"{MAX_REQUESTS} requests are waiting already")
        server.terminate()
        while any(c.status == "LISTEN" for c in psutil.Process(server.pid).net_connections()):
            time.sleep(0.02)
        server.stdin.close()
        assert server.wait() == 143
        sizes = list(map(int, server.stdout))
    assert (sum(sizes), max(sizes) > MAX_REQUESTS / 2) == (MAX_REQUESTS - 1, True)
    for number, reply in enumerate(replies):
        if reply is not refused and number == 5:
            assert reply.result()[0] == 400
        elif reply is not refused:
            assert reply.result() == plain_captions[number % 40].text


def test_a_stalled_upload_and_a_failed_batch_give_their_places_back():
    start = b"POST /api/chat HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"
    with serving(key="", prelude=FAILING) as server:
        address = ("127.0.0.1", urlsplit(server.url).port)
        with socket.create_connection(address) as stalled:
            stalled.sendall(start)
            assert stalled.recv(100).startswith(b"HTTP/1.1 408")
        for way in (by_chat, by_generate):
            assert outcome(way, server, PHOTO) == (500, "no memory")
        with socket.create_connection(address) as gone:
            gone.sendall(start)
        assert server.http.get("/health").is_success
        server.terminate()
        assert server.wait() == 143


@pytest.mark.slow
def test_many_clients_lose_and_cross_nothing_in_flat_memory(plain_captions):
    def check(number):
        way, photo, padding = WAYS[number % len(WAYS)], number % 37, bytes(50_000)
        if number % 11:
            assert way(server, PHOTOS[photo] + padding) == plain_captions[photo].text
        else:
            assert outcome(way, server, PHOTOS[photo][:30] + padding)[0] == 400

    with ThreadPoolExecutor(16) as clients, serving(bundle=BUNDLE) as server:
        list(clients.map(check, range(500)))
        early = psutil.Process(server.pid).memory_info().rss
        list(clients.map(check, range(500, 2000)))
        growth = psutil.Process(server.pid).memory_info().rss - early
    print(f"{early / 1e6:.0f} MB after 500 requests, and {growth / 1e6:.1f} MB more after 2,000")
    assert growth < 15e6  # the later photos alone are 75 MB
