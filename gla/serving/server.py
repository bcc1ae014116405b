"""The routes, who may use them, and their limits."""

import asyncio
import functools
import hmac
import re
import socket
from collections.abc import Callable

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gla.errors import GlaError, PhotoError
from gla.runtime.captioner import BundleCaptioner
from gla.serving import protocols
from gla.serving.answers import Json, answer_text
from gla.serving.batching import Batcher
from gla.serving.protocols import read_question

MAX_BODY_BYTES, MAX_REQUESTS, UPLOAD_SECONDS = 32_000_000, 64, 60
_IDLE_SECONDS = 120  # longer than clients keep a connection, or one could close under a request
_OLLAMA = "/api/"  # how its routes start
_WRITERS: dict[str, Callable[[str, bool], str]] = {
    "/v1/chat/completions": protocols.chat_completion,
    "/v1/responses": protocols.response,
    "/api/generate": protocols.ollama_reply,
    "/api/chat": functools.partial(protocols.ollama_reply, is_chat=True),
}


class Server:
    def __init__(self, model: BundleCaptioner, search: Json, names: list[str], key: str) -> None:
        """`names` are the Host headers to accept beside the machine's own."""
        self._batcher, self._key = Batcher(model, search), key
        self._room = asyncio.Semaphore(MAX_REQUESTS)
        self._names = {"localhost", "127.0.0.1", *map(_host_name, (socket.gethostname(), *names))}
        self._pages = {"/health": {"status": "ok"}, **protocols.model_lists(model.fingerprint)}

    def run(self, listener: socket.socket) -> None:
        """Until SIGTERM or Ctrl-C, after which uvicorn finishes the requests that have begun."""
        routes = [Route(path, self._reply) for path in self._pages]
        routes += [Route(path, self._reply, methods=["POST"]) for path in _WRITERS]
        errors = (HTTPException, GlaError, ClientDisconnect)
        app = Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, _error_reply))
        config = uvicorn.Config(app, log_level="warning", timeout_keep_alive=_IDLE_SECONDS)
        uvicorn.Server(config).run([listener])

    def _admit(self, request: Request) -> None:
        # A web page can point its own name at this address, and then read the answers.
        name = _host_name(request.headers.get("host", ""))
        if name not in self._names and name != request.scope["server"][0]:
            raise HTTPException(403, f"{name!r} is not this server's name; see --allow-host")
        if self._key and request.scope["path"] != "/health":
            scheme, _, token = request.headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(token.encode("latin-1"), self._key.encode())
            if not is_right or scheme.lower() != "bearer":
                message = "send the server's GLA_API_KEY as a bearer token"
                raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    async def _reply(self, request: Request) -> Response:
        self._admit(request)
        if (path := request.scope["path"]) in self._pages:
            return JSONResponse(self._pages[path])
        if self._room.locked():
            message = f"{MAX_REQUESTS} requests are waiting already"
            raise HTTPException(429, message, {"Retry-After": "1"})
        is_ollama = path.startswith(_OLLAMA)
        async with self._room:
            photo, schema, stream = read_question(await _body_of(request), is_ollama=is_ollama)
            text = answer_text(await self._batcher.caption(photo), schema)
        streamed = "application/x-ndjson" if is_ollama else "text/event-stream"
        media_type = streamed if stream else "application/json"
        return Response(_WRITERS[path](text, stream), media_type=media_type)


def _host_name(header: str) -> str:
    return re.sub(r":[0-9]+$", "", header).strip("[]").lower()


async def _body_of(request: Request) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise HTTPException(413, f"a request may have {MAX_BODY_BYTES:,} bytes at most")
    except TimeoutError:
        raise HTTPException(408, f"a request must arrive within {UPLOAD_SECONDS} s") from None
    return bytes(body)


async def _error_reply(request: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        is_clients = isinstance(error, PhotoError | ValueError | ClientDisconnect)
        error = HTTPException(400 if is_clients else 500, str(error))
    kind = "invalid_request_error" if error.status_code < 500 else "server_error"
    for_openai = {"message": error.detail, "type": kind, "param": None, "code": None}
    fields = {"error": error.detail if request.scope["path"].startswith(_OLLAMA) else for_openai}
    return JSONResponse(fields, error.status_code, error.headers)
