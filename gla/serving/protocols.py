"""The requests and replies of OpenAI's and Ollama's APIs."""

import base64
import json
import re
import time
import uuid
from datetime import UTC, datetime
from typing import Any

from gla.errors import OptionError
from gla.serving.answers import Json, filled

MODEL = "gla"
ABOUT = "An image captioner. It cannot follow a prompt: whatever is asked, it gives the caption."


def read_question(body: bytes, *, is_ollama: bool) -> tuple[bytes, Json | None, bool]:
    """The photo, the answer's schema unless that is plain text, and whether to stream."""
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise OptionError(f"the request is not JSON: {error}") from error
    try:
        if (schema := _schema_of(fields)) is not None:
            filled(schema, "a cat", {"cat": 1.0})  # any caption shows whether it can be filled
        return _photo_of(fields), schema, bool(fields.get("stream", is_ollama))
    except (AttributeError, LookupError, TypeError) as error:
        raise OptionError(f"the request does not follow the API: {error!r:.200}") from error


def _schema_of(fields: Json) -> Any:
    text_options = fields.get("text") or {}
    match fields.get("format") or fields.get("response_format") or text_options.get("format"):
        case None | {"type": "text"}:
            return None
        case "json" | {"type": "json_object"}:
            return {}
        case {"json_schema": {"schema": schema}} | {"schema": schema} | schema:
            return schema


def _photo_of(fields: Json) -> bytes:
    """A chat resends its history, so the last message that has an image counts."""
    messages = fields.get("messages") or fields.get("input") or [fields]
    images = next(filter(None, map(_images_of, reversed(messages))), [])
    if len(images) != 1:
        raise OptionError(f"gla captions one image a request, and this has {len(images)}")
    encoded = re.sub(r"^data:[^,]*,", "", images[0])
    try:
        return base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError as error:
        raise OptionError("send the image inline, in base64: gla opens no URL or path") from error


def _images_of(message: Any) -> list[str]:
    match message:
        case {"images": list(images)} if images:
            return images
        case {"content": list(parts)}:
            urls = filter(None, (part.get("image_url") for part in parts))
            return [url["url"] if isinstance(url, dict) else url for url in urls]
    return []


def chat_completion(text: str, stream: bool) -> str:
    def reply(kind: str, **choice: Any) -> str:
        return json.dumps({**head, "object": kind, "choices": [{"index": 0, **choice}]})

    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": MODEL}
    message = {"role": "assistant", "content": text}
    if not stream:
        return reply("chat.completion", message=message, finish_reason="stop")
    first = reply("chat.completion.chunk", delta=message, finish_reason=None)
    last = reply("chat.completion.chunk", delta={}, finish_reason="stop")
    return f"data: {first}\n\ndata: {last}\n\ndata: [DONE]\n\n"


def response(text: str, stream: bool) -> str:
    key, begun = uuid.uuid4().hex, {"status": "in_progress"}
    part = {"type": "output_text", "text": text, "annotations": []}
    item: Json = {"id": f"msg_{key}", "type": "message", "role": "assistant"}
    item |= {"status": "completed", "content": [part]}
    whole: Json = {"id": f"resp_{key}", "object": "response", "created_at": int(time.time())}
    whole |= {"model": MODEL, "status": "completed", "output": [item]}
    whole |= {"tools": [], "tool_choice": "none", "parallel_tool_calls": False}
    if not stream:
        return json.dumps(whole)
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    events: dict[str, Json] = {
        "response.created": {"response": {**whole, **begun, "output": []}},
        "response.output_item.added": {"output_index": 0, "item": {**item, **begun, "content": []}},
        "response.content_part.added": {**place, "part": {**part, "text": ""}},
        "response.output_text.delta": {**place, "delta": text, "logprobs": []},
        "response.output_text.done": {**place, "text": text, "logprobs": []},
        "response.content_part.done": {**place, "part": part},
        "response.output_item.done": {"output_index": 0, "item": item},
        "response.completed": {"response": whole},
    }
    return "".join(
        f"event: {kind}\ndata: {json.dumps({'type': kind, 'sequence_number': number, **event})}\n\n"
        for number, (kind, event) in enumerate(events.items())
    )


def ollama_reply(text: str, stream: bool, *, is_chat: bool = False) -> str:
    def line(piece: str, **state: Any) -> str:
        message = {"role": "assistant", "content": piece}
        said = {"message": message} if is_chat else {"response": piece}
        now = datetime.now(UTC).isoformat()
        return json.dumps({"model": MODEL, "created_at": now, **said, **state}) + "\n"

    last = line("" if stream else text, done=True, done_reason="stop")
    return line(text, done=False) + last if stream else last


def model_lists(fingerprint: str) -> dict[str, Json]:
    """By their routes."""
    now, name = datetime.now(UTC), f"{MODEL}:latest"
    model = {"id": MODEL, "object": "model", "created": int(now.timestamp()), "owned_by": MODEL}
    tag = {"name": name, "model": name, "modified_at": now.isoformat(), "digest": fingerprint}
    return {
        "/v1/models": {"object": "list", "data": [{**model, "description": ABOUT}]},
        "/api/tags": {"models": [{**tag, "description": ABOUT}]},
    }
