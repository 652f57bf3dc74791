"""GeoJSON, as QuPath writes it: a feature, a list of them, or a collection."""

from typing import Any

from ._shape import Drawing, Malformed, Ring, points

_MARKS = ("Point", "MultiPoint", "LineString", "MultiLineString")
# Only QuPath writes these.
_QUPATHS = {"objectType", "object_type", "isLocked"}


def _part(owner: dict[str, Any], key: str, kind: type) -> Any:
    if not isinstance(owner.get(key), kind):
        wanted = "a list" if kind is list else "an object"
        raise Malformed(f"its {key!r} must be {wanted}, not {owner.get(key)!r:.60}")
    return owner[key]


def _class(properties: dict[str, Any]) -> str | None:
    found = properties.get("classification")
    if isinstance(found, dict):
        # A derived class, such as "Tumor: Positive", is saved as its parts.
        parts = found.get("names")
        found = ": ".join(map(str, parts)) if isinstance(parts, list) else found.get("name")
    return None if found is None else str(found).strip() or None


class _Reader:
    def __init__(self) -> None:
        self.rings: list[Ring] = []
        self.marks = 0
        self.features = 0
        self.is_qupaths = False
        self.planes: set[str] = set()

    def add(self, node: Any, name: str | None = None, keys: tuple[str, ...] = ()) -> None:
        if isinstance(node, list):
            for each in node:
                self.add(each, name, keys)
            return
        kind = node.get("type") if isinstance(node, dict) else None
        if kind == "FeatureCollection":
            self.add(_part(node, "features", list))
        elif kind == "Feature":
            self.add_feature(node)
        elif kind == "GeometryCollection":
            self.add(_part(node, "geometries", list), name, keys)
        elif kind in ("Polygon", "MultiPolygon"):
            coordinates = _part(node, "coordinates", list)
            for polygon in [coordinates] if kind == "Polygon" else coordinates:
                self.add_polygon(polygon, name, keys)
            self.planes.add(_plane(node))
        elif kind in _MARKS:
            self.marks += 1
        else:
            raise Malformed(
                "expected a GeoJSON 'type' such as 'FeatureCollection', 'Feature' or 'Polygon', "
                f"not {kind if isinstance(node, dict) else node!r:.60}"
            )

    def add_feature(self, feature: dict[str, Any]) -> None:
        self.features += 1
        properties = _part(feature, "properties", dict) if feature.get("properties") else {}
        self.is_qupaths |= not _QUPATHS.isdisjoint(properties)
        name = _class(properties)
        key = name or str(properties.get("name") or "").strip()
        try:
            # A feature may have no place, but must say so.
            if feature.get("geometry", {}) is not None:
                self.add(_part(feature, "geometry", dict), name, (key,) if key else ())
        except Malformed as error:
            raise Malformed(f"feature {self.features}: {error}") from None

    def add_polygon(self, polygon: Any, name: str | None, keys: tuple[str, ...]) -> None:
        if not isinstance(polygon, list):
            raise Malformed(f"a polygon must be a list of rings, not {polygon!r:.60}")
        shape = len(self.rings)
        for number, ring in enumerate(polygon):
            self.rings.append(Ring(points(ring), shape, number > 0, name, keys))


def _plane(geometry: dict[str, Any]) -> str:
    plane = geometry.get("plane")
    plane = plane if isinstance(plane, dict) else {}
    return f"z={plane.get('z', 0)!r:.20} t={plane.get('t', 0)!r:.20}"


def read(document: Any) -> Drawing:
    reader = _Reader()
    reader.add(document)
    if len(reader.planes) > 1:
        first, second, *_ = sorted(reader.planes)
        raise Malformed(f"its shapes lie in several planes ({first}; {second}): export only one")
    return Drawing(reader.rings, reader.marks, reader.is_qupaths)
