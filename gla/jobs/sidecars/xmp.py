"""A caption and keywords as XMP's dc:description and dc:subject.

A file is edited as bytes, at the places that the parser reports, so the rest stays as it was.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple
from xml.parsers import expat
from xml.sax.saxutils import escape

_RDF, _DC = "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "http://purl.org/dc/elements/1.1/"
EMPTY = f"""<?xml version="1.0" encoding="UTF-8"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="{_RDF}">
  <rdf:Description rdf:about="" xmlns:dc="{_DC}">
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>
""".encode()
_OWN_FIELDS = ((_DC, "description"), (_DC, "subject"))
_TOP_DESCRIPTION = [(_RDF, "RDF"), (_RDF, "Description")]
_TAG = re.compile(rb"""<([^\s/>]+)(?:[^>"']|"[^"]*"|'[^']*')*>""")
_END_TAG = re.compile(rb"</[^>]*>")
_ATTRIBUTE = re.compile(rb"""\s+([^\s=]+)\s*=\s*(?:"[^"]*"|'[^']*')""")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class _Edit(NamedTuple):
    start: int
    end: int
    new: bytes = b""


def with_fields(xmp: bytes, description: str, subjects: Sequence[str]) -> bytes:
    """Raises ValueError, with the cause, if `xmp` cannot be edited safely."""
    old_fields, tag = _find_fields(xmp)
    fields = _field("description", "Alt", ' xml:lang="x-default"', [description], tag[0])
    if subjects:
        fields += _field("subject", "Bag", "", subjects, tag[0])
    if tag[0].endswith(b"/>"):
        new = _Edit(tag.end() - 2, tag.end(), b">%s\n  </%s>" % (fields, tag[1]))
    else:
        new = _Edit(tag.end(), tag.end(), fields)
    for start, end, text in sorted([*old_fields, new], reverse=True):
        xmp = xmp[:start] + text + xmp[end:]
    return xmp


def _field(name: str, kind: str, attributes: str, texts: Sequence[str], parent: bytes) -> bytes:
    namespaces = "" if f'xmlns:dc="{_DC}"'.encode() in parent else f' xmlns:dc="{_DC}"'
    namespaces += "" if parent.startswith(b"<rdf:") else f' xmlns:rdf="{_RDF}"'
    items = "".join(
        f"\n     <rdf:li{attributes}>{escape(_NOT_IN_XML.sub(' ', text))}</rdf:li>"
        for text in texts
    )
    container = f"\n    <rdf:{kind}>{items}\n    </rdf:{kind}>"
    return f"\n   <dc:{name}{namespaces}>{container}\n   </dc:{name}>".encode()


def _find_fields(xmp: bytes) -> tuple[list[_Edit], re.Match[bytes]]:
    """The deletions of the two fields, and the start tag of the first rdf:Description."""
    parser = expat.ParserCreate("UTF-8", " ")
    parser.namespace_prefixes = True  # so a name is "namespace local prefix"
    deletions: list[_Edit] = []
    descriptions: list[re.Match[bytes]] = []
    path: list[tuple[str, ...]] = []
    tags: list[re.Match[bytes]] = []

    def start(name: str, attributes: dict[str, str]) -> None:
        path.append(tuple(name.split(" ")[:2]))
        tags.append(tag := _matched(_TAG, xmp, parser.CurrentByteIndex))
        if path[-2:] == _TOP_DESCRIPTION:
            descriptions.append(tag)
            names = [name.split(" ") for name in attributes]
            own = [f"{n[2]}:{n[1]}".encode() for n in names if tuple(n[:2]) in _OWN_FIELDS]
            found = _ATTRIBUTE.finditer(xmp, *tag.span())
            deletions.extend(_Edit(*attribute.span()) for attribute in found if attribute[1] in own)

    def end(_: str) -> None:
        name, tag = path.pop(), tags.pop()
        if name in _OWN_FIELDS and path[-2:] == _TOP_DESCRIPTION:
            is_empty = tag[0].endswith(b"/>")
            last = tag if is_empty else _matched(_END_TAG, xmp, parser.CurrentByteIndex)
            deletions.append(_Edit(len(xmp[: tag.start()].rstrip()), last.end()))

    def refuse_doctype(*_: object) -> None:
        raise ValueError("it has a DOCTYPE")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.StartDoctypeDeclHandler = refuse_doctype
    try:
        parser.Parse(xmp.rstrip(b"\0"), True)
    except expat.ExpatError as error:
        raise ValueError(f"it is not XML in UTF-8: {error}") from error
    if not descriptions:
        raise ValueError("it has no rdf:Description")
    return deletions, descriptions[0]


def _matched(pattern: re.Pattern[bytes], xmp: bytes, position: int) -> re.Match[bytes]:
    if (found := pattern.match(xmp, position)) is None or b"\0" in found[0]:
        raise ValueError("it is not in UTF-8")
    return found
