"""The text of an answer: the caption, or JSON in the shape that the request asks for."""

import json
from typing import Any, TypeAlias

from gla.core.results import Caption
from gla.errors import OptionError

Json: TypeAlias = dict[str, Any]
_TYPES = {dict: "object", list: "array", str: "string", float: "number"}
# Of JSON Schema's keywords, those that `_fill` follows and those that ask nothing of an answer.
_KEYWORDS = {"type", "properties", "required", "items", "maxItems", "$defs", "$schema"}
_KEYWORDS |= {"title", "description", "default", "examples"}
_ALWAYS_MET = [("minLength", 1), ("minimum", 0), ("maximum", 1), ("additionalProperties", False)]


def answer_text(caption: Caption, schema: Json | None) -> str:
    if schema is None:
        return caption.text
    labels = dict.fromkeys(caption.keywords, caption.confidence or 0.0)
    if caption.confidence is None:  # a model that has no keywords
        for found in caption.objects:
            labels.setdefault(found.label, found.score)
    return filled(schema, caption.text, labels)


def filled(schema: Json, text: str, labels: dict[str, float]) -> str:
    """`labels` get the shape that PhotoPrism reads."""
    scored = [{"name": name, "confidence": p, "topicality": p} for name, p in labels.items()]
    fields = {"caption": text, "keywords": list(labels), "labels": scored}
    return json.dumps(_fill(schema, fields, schema))


def _fill(schema: Json, value: Any, root: Json) -> Any:
    """The part of `value` that `schema` names."""
    if "$ref" in schema:
        schema = root["$defs"][schema["$ref"].removeprefix("#/$defs/")]
    unmet = [(k, v) for k, v in schema.items() if k not in _KEYWORDS and (k, v) not in _ALWAYS_MET]
    if schema.get("type", kind := _TYPES[type(value)]) != kind:
        unmet.append(("type", schema["type"]))
    unmet += [("required", name) for name in schema.get("required", ()) if name not in value]
    if unmet:
        raise OptionError(
            f"gla cannot fill a JSON schema that has {json.dumps(dict(unmet[:1]))[:200]}; it can "
            "give caption, keywords and labels (each with name, confidence and topicality)"
        )
    if isinstance(value, list):
        return [_fill(schema.get("items", {}), v, root) for v in value][: schema.get("maxItems")]
    if isinstance(value, dict) and "properties" in schema:
        wanted = schema["properties"]
        return {name: _fill(wanted[name], value[name], root) for name in wanted if name in value}
    return value
