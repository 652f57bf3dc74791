"""The XML of ASAP, and that of Aperio ImageScope."""

import re
from collections.abc import Iterable
from xml.etree.ElementTree import Element

import numpy as np

from .._arguments import Array
from ._shape import Drawing, Malformed, Ring, points

# ASAP's own masks join a spline's points with straight lines too.
_ASAP_AREAS = ("polygon", "spline", "rectangle", "none", "")
_ASAP_MARKS = ("dot", "pointset", "measurement")
_APERIO_AREAS = {"0": "polygon", "1": "rectangle", "2": "ellipse", "": "polygon"}
# Arrows, rulers and counted points.
_APERIO_MARKS = ("3", "4", "5")
# An ellipse of 10,000 pixels is then within a twentieth of one.
_ELLIPSE_CORNERS = 720
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


def _text(element: Element, name: str) -> str:
    return element.get(name, "").strip()


def _corners(elements: Iterable[Element]) -> Array:
    """Both programs write a decimal comma where Windows has one."""
    texts = [(_text(each, "X"), _text(each, "Y")) for each in elements]
    commas = [text for pair in texts for text in pair if "," in text]
    if commas and all(map(_THOUSANDS.fullmatch, commas)):
        raise Malformed(f"{commas[0]!r} may have a decimal or a thousands mark: write it without")
    return points([[text.replace(",", ".") for text in pair] for pair in texts])


def _outline(kind: str, corners: Array) -> Array:
    """An ellipse is saved as its bounds, and a rectangle may be."""
    if kind == "ellipse" and len(corners) in (2, 4):
        turns = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)
        circle = np.stack([np.cos(turns), np.sin(turns)], axis=1)
        return np.asarray(corners.min(axis=0) + np.ptp(corners, axis=0) * (circle + 1) / 2)
    if kind == "rectangle" and len(corners) == 2:
        (left, top), (right, bottom) = corners
        return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    return corners


def _asap_ring(annotation: Element, shape: int) -> Ring:
    kind = _text(annotation, "Type").lower()
    if kind not in _ASAP_AREAS:
        raise Malformed(f"its Type is {kind!r:.60}, not Polygon, Spline, Rectangle or Dot")
    elements = annotation.findall("Coordinates/Coordinate")
    if all(_text(each, "Order").isdecimal() for each in elements):
        elements.sort(key=lambda each: float(_text(each, "Order")))
    group = _text(annotation, "PartOfGroup")
    name = None if group in ("", "None") else group
    return Ring(_outline(kind, _corners(elements)), shape, False, name, (group,) if group else ())


def _asap(root: Element) -> Drawing:
    rings: list[Ring] = []
    marks = 0
    for number, annotation in enumerate(root.iter("Annotation"), 1):
        try:
            if _text(annotation, "Type").lower() in _ASAP_MARKS:
                marks += 1
            else:
                rings.append(_asap_ring(annotation, number))
        except Malformed as error:
            raise Malformed(
                f"annotation {number} ({_text(annotation, 'Name')!r:.60}): {error}"
            ) from None
    return Drawing(rings, marks)


def _aperio_ring(layer: Element, region: Element, shape: int) -> Ring:
    kind = _text(region, "Type")
    if kind not in _APERIO_AREAS:
        raise Malformed(f"its Type is {kind!r:.60}, and Aperio's are 0 to 5")
    negative = _text(region, "NegativeROA").lower()
    if negative not in ("", "0", "false", "1", "true"):
        raise Malformed(f"its NegativeROA is {negative!r:.60}, not 0 or 1")
    if region.find(".//Vertex") is None and region.find("Vertices/*") is not None:
        raise Malformed("its corners are no <Vertex> elements, as Aperio's are")
    outline = _outline(_APERIO_AREAS[kind], _corners(region.iter("Vertex")))
    own = [_text(region, "Text"), *(_text(each, "Value") for each in region.iter("Attribute"))]
    names = [_text(layer, "Name"), *own]
    keys = tuple(filter(None, [*own, _text(layer, "Name"), _text(layer, "Id")]))
    return Ring(outline, shape, negative in ("1", "true"), next(filter(None, names), None), keys)


def _aperio(root: Element) -> Drawing:
    rings: list[Ring] = []
    marks = 0
    for shape, layer in enumerate(root.iter("Annotation"), 1):
        for number, region in enumerate(layer.iter("Region"), 1):
            try:
                if _text(region, "Type") in _APERIO_MARKS:
                    marks += 1
                else:
                    rings.append(_aperio_ring(layer, region, shape))
            except Malformed as error:
                raise Malformed(f"layer {shape}, region {number}: {error}") from None
    return Drawing(rings, marks)


def read(root: Element) -> Drawing:
    if root.tag == "ASAP_Annotations" or root.find(".//Annotation/Coordinates") is not None:
        return _asap(root)
    if root.tag == "Annotations":
        return _aperio(root)
    raise Malformed(
        f"its root is <{root.tag:.60}>, not <ASAP_Annotations> or Aperio's <Annotations>"
    )
