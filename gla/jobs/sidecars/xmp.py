"""The top-level properties of an XMP packet, under names such as dc:title."""

import copy
import re
from collections.abc import Iterable, Iterator
from typing import Any

from lxml import etree

MAX_BYTES = 16_000_000
_NAMESPACES = {
    "dc": "http://purl.org/dc/elements/1.1/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "xmpNote": "http://ns.adobe.com/xmp/note/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "MicrosoftPhoto": "http://ns.microsoft.com/photo/1.0/",
    "mediapro": "http://ns.iview-multimedia.com/mediapro/1.0/",
    "acdsee": "http://ns.acdsee.com/iptc/1.0/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "darktable": "http://darktable.sf.net/",
    "gla": "urn:gla-caption:xmp:1/",
}
_PREFIX_OF = {namespace: prefix for prefix, namespace in _NAMESPACES.items()}
_ARRAYS = {  # the properties that are written as each kind; an Alt has one text a language
    "Alt": "dc:(description|title|rights)|tiff:ImageDescription|exif:UserComment",
    "Seq": "dc:creator|digiKam:TagsList",
    "Bag": r"dc:subject|lr:hierarchicalSubject|photoshop:SupplementalCategories|gla:\w+s",
}
_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
# Text, and the attributes that hold values: a structure's fields, and rdf:resource.
_CONTENT = etree.XPath(
    ".//text() | .//@*[not(contains(namespace-uri(), 'www.w3.org')) or local-name() = 'resource']",
    smart_strings=False,
)
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufeff\ufffe\uffff]")
_EMPTY = f"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="{_RDF[1:-1]}">
  <rdf:Description rdf:about=""/>
 </rdf:RDF>
</x:xmpmeta>""".encode()


class Xmp:
    """Whatever is not set or copied over is written back with the meaning that it had."""

    def __init__(self, data: bytes = b"", *, recover: bool = False) -> None:
        """Raises ValueError with the cause. With `recover`, damaged parts are left out."""
        if b"\0" not in data[:4]:  # in UTF-8, NULs at the end are padding
            data = data.rstrip(b"\0").strip()
        parser = etree.XMLParser(resolve_entities=False, recover=recover)
        try:
            root = etree.fromstring(data or _EMPTY, parser)
        except etree.XMLSyntaxError as error:
            raise ValueError(f"it is not XML: {error.msg}") from error
        if root is None or (rdf := next(root.iter(f"{_RDF}RDF"), None)) is None:
            raise ValueError("it is not XMP")
        self._tree = root.getroottree()
        if self._tree.docinfo.doctype:
            raise ValueError("it has a DOCTYPE")
        self._descriptions = rdf.findall("*") or [etree.SubElement(rdf, f"{_RDF}Description")]
        self._properties: dict[str, Any] = {}
        for description in self._descriptions:
            for element in (*_attributes(description), *description.findall("*")):
                if not self.values(name := _name_of(str(element.tag))):
                    self._properties[name] = element
                elif not recover and _text_of(element) != _text_of(self._properties[name]):
                    raise ValueError(f"it has {name} twice")
        self.is_changed = False

    def __bytes__(self) -> bytes:
        return etree.tostring(self._tree, encoding="UTF-8", xml_declaration=True) + b"\n"

    def names(self) -> list[str]:
        """Of those with a value. In a namespace that gla does not know, it is {namespace}name."""
        return [name for name in self._properties if self.values(name)]

    def values(self, name: str) -> list[str]:
        """The texts of an array's items, the default language's first; or the one value."""
        texts = (_text_of(item) for item in self._items(name))
        return [text for text in texts if text]

    def text(self, name: str) -> str:
        return next(iter(self.values(name)), "")

    def set(self, name: str, values: Iterable[str]) -> None:
        """A text in the default language leaves its translations as they are."""
        kind = next((kind for kind, names in _ARRAYS.items() if re.fullmatch(names, name)), None)
        texts = [text for value in values if (text := _NOT_IN_XML.sub(" ", value).strip())]
        if texts == self.values(name)[: 1 if kind == "Alt" else None]:
            return
        prefix, local = name.split(":")
        namespace = _NAMESPACES[prefix]
        element = etree.Element(f"{{{namespace}}}{local}", nsmap={prefix: namespace})
        if kind:
            array = etree.SubElement(element, _RDF + kind, nsmap={"rdf": _RDF[1:-1]})
            language = {_LANGUAGE: "x-default"} if kind == "Alt" else {}
            for text in texts[: 1 if language else None]:
                etree.SubElement(array, f"{_RDF}li", language).text = text
            array.extend(item for item in self._items(name) if language and _is_translation(item))
        else:
            element.text = ", ".join(texts)
        etree.indent(element, " ", level=3)
        self._remove(name)
        if _text_of(element):
            self._add(name, element)

    def copy(self, name: str, source: "Xmp") -> None:
        self._remove(name)
        if name in source._properties:
            self._add(name, copy.deepcopy(source._properties[name]))

    def _items(self, name: str) -> list[Any]:
        if (element := self._properties.get(name)) is None:
            return []
        return sorted(element.findall(f"*/{_RDF}li") or [element], key=_is_translation)

    def _remove(self, name: str) -> None:
        self.is_changed = True
        if (element := self._properties.pop(name, None)) is not None:
            for description in self._descriptions:
                description.attrib.pop(element.tag, None)
                for old in description.findall(element.tag):
                    description.remove(old)

    def _add(self, name: str, element: Any) -> None:
        first = self._descriptions[0]
        first.insert(0, element)
        first.text, element.tail = "\n   ", first.text or "\n  "
        self._properties[name] = element


def _attributes(description: Any) -> Iterator[Any]:
    """A simple value may be stored as an attribute. Each is given as an element."""
    prefixes = {namespace: prefix for prefix, namespace in description.nsmap.items()}
    for tag, text in description.items():
        if (space := etree.QName(tag).namespace) in prefixes and not tag.startswith(_RDF):
            element = etree.Element(tag, nsmap={prefixes[space]: str(space)})
            element.text = text
            yield element


def _name_of(tag: str) -> str:
    namespace, _, local = tag[1:].partition("}")
    return f"{_PREFIX_OF[namespace]}:{local}" if namespace in _PREFIX_OF else tag


def _text_of(item: Any) -> str:
    return "".join(_CONTENT(item)).strip()


def _is_translation(item: Any) -> bool:
    return str(item.get(_LANGUAGE, "x-default")) != "x-default"
