"""Annotations read as label masks. scikit-image is the reference."""

import gzip
import itertools
import json
import pickle
import random
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from skimage.measure import points_in_poly
from support import corpus
from support.cohort import box, feature, write_geojson
from support.ndpi import SIGNED, write_ndpi
from support.pixels import DEFLATE, edit_chunk, picture, same, whole, write_pyramid
from support.vendors import write_scn

import tilecache
from tilecache.torch import PatchDataset

WIDTH, HEIGHT = 640, 480


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    path = tmp_path_factory.mktemp("a") / "a.svs"
    return tilecache.open(write_pyramid(path, picture(WIDTH, HEIGHT), codec=DEFLATE))


def inside(ring, corner=(0, 0), size=(WIDTH, HEIGHT), step=1):
    y, x = np.mgrid[: size[1], : size[0]]
    middles = corner + (np.column_stack([x.ravel(), y.ravel()]) + 0.5) * step
    return points_in_poly(middles, np.array(ring, float)).reshape(x.shape)


def labels(path, slide, classes=None, **options):
    return whole(tilecache.open_annotations(path, mask_of=slide, classes=classes, **options))[
        ..., 0
    ]


def area(ring):
    x, y = np.transpose(ring)
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


def star(rng, middle, radius):
    turns = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(3, 90)))
    radii = rng.uniform(0.2, 1, len(turns)) * radius
    return (middle + radii[:, None] * np.column_stack([np.cos(turns), np.sin(turns)])).tolist()


@pytest.mark.parametrize("seed", range(4))
def test_polygons_with_holes_at_any_place_and_scale(slide, tmp_path, seed):
    rng = np.random.default_rng(seed)
    middles = rng.uniform(0, (WIDTH, HEIGHT), (8, 2))
    shapes = [[star(rng, middle, 200), star(rng, middle, 30)] for middle in middles]
    features = [feature(rings, f"c{number % 3}") for number, rings in enumerate(shapes)]
    classes = {"c0": 1, "c1": 7, "c2": 0}
    path = write_geojson(tmp_path / "a.geojson", *features)
    mask = pickle.loads(pickle.dumps(tilecache.open_annotations(path, slide, classes)))
    assert (mask.level_dimensions, mask.mpp, mask.properties) == (slide.level_dimensions, 0.5, {})
    for corner in 4 * rng.integers(-15, 130, (4, 2)):
        for step, found in [
            (1, mask.read_region(corner, 0, (90, 70))),
            (4, mask.read_region(corner, 1, (90, 70))),
            (1.5, mask.read_at_mpp(corner, 0.75, (90, 70))),
            (0.5, mask.read_at_mpp(corner, 0.25, (90, 70))),
        ]:
            where = corner, (90, 70), step
            expected = np.zeros((70, 90), "u1")
            for number, (outline, hole) in sorted(enumerate(shapes), key=lambda s: -area(s[1][0])):
                expected[inside(outline, *where) & ~inside(hole, *where)] = [1, 7, 0][number % 3]
            expected[~inside(box(0, 0, WIDTH, HEIGHT), *where)] = 0
            same(found[..., 0], expected)


A = box(10, 20, 200, 220)
B = box(300, 40, 420, 90)
HOLE = box(50, 50, 150, 150)
ISLAND = box(90, 90, 99, 99)
SAVED = {
    "collection": {"type": "FeatureCollection", "features": [feature([A]), feature([B])]},
    "list": [feature([A]), feature([B]), feature([5, 5], kind="Point")],
    "multipolygon": feature([[A], [B]], kind="MultiPolygon"),
    "geometry": {"type": "MultiPolygon", "coordinates": [[A[:-1]], [B[::-1]]]},
    "with heights": [feature([[[*point, 0] for point in ring]]) for ring in (A, B)],
    "no properties": [{**feature([A]), "properties": None}, feature([B]), feature([])],
    "no place": [feature([A]), {**feature([]), "geometry": None}, feature([B])],
    "geometries": {
        "type": "GeometryCollection",
        "geometries": [feature([A])["geometry"], feature([B])["geometry"]],
    },
}


@pytest.mark.parametrize("form", SAVED)
def test_geojson_as_it_is_saved(slide, tmp_path, form):
    text = json.dumps(SAVED[form])
    files = {"a.json": text.encode("utf-8-sig"), "a.GEOJSON": text.encode("utf-16")}
    for name, data in (files | {"a.geojson.gz": gzip.compress(text.encode())}).items():
        (tmp_path / name).write_bytes(data)
        same(labels(tmp_path / name, slide), (inside(A) | inside(B)).astype("u1"))


def test_classes(slide, tmp_path):
    derived = feature([B])
    derived["properties"]["classification"] = {"names": ["Tumor", "Positive"]}
    path = write_geojson(tmp_path / "a.json", feature([A], "Tumor"), derived, feature([HOLE]))
    with pytest.raises(ValueError, match="lack 'Tumor: Positive', None, for its shapes with no"):
        labels(path, slide, {"Tumor": 1})
    classes = {"Tumor": 1, "Tumor: Positive": 2}
    same(labels(path, slide, classes | {None: None}), (inside(A) + 2 * inside(B)).astype("u1"))
    found = labels(path, slide, classes | {None: 0, "Absent": -1})
    same(found, ((inside(A) & ~inside(HOLE)) + 2 * inside(B)).astype("i4"))
    for bad in (["Tumor"], {"Tumor": "one"}, {"Tumor": 2**40}):
        with pytest.raises(ValueError, match="as in {'Tumor': 1"):
            labels(path, slide, bad)


def asap(*annotations):
    def one(kind, group, ring):
        corners = [f'<Coordinate Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in enumerate(ring)]
        shuffled = "".join(corners[::2] + corners[1::2])
        attributes = f'Name="n" Type="{kind}" PartOfGroup="{group}"'
        return f"<Annotation {attributes}><Coordinates>{shuffled}</Coordinates></Annotation>"

    body = "".join(one(*each) for each in annotations)
    return f"<ASAP_Annotations><Annotations>{body}</Annotations></ASAP_Annotations>"


def test_asap(slide, tmp_path):
    commas = [(f"{x},0", f"{y},0") for x, y in B[:-1]]
    shapes = [("Spline", "tumör", A[:-1]), ("Rectangle", "None", commas), ("PointSet", "x", HOLE)]
    path = tmp_path / "a.XML"
    path.write_text('<?xml version="1.0" encoding="cp1252"?>' + asap(*shapes), "cp1252")
    for unnamed in (None, "None"):
        expected = (3 * inside(A) + inside(B)).astype("u1")
        same(labels(path, slide, {"tumör": 3, unnamed: 1}), expected)


def aperio(*layers):
    def region(kind, negative, text, ring):
        corners = "".join(f'<Vertex X="{x}" Y="{y}" Z="0"/>' for x, y in ring)
        attributes = f'Type="{kind}" NegativeROA="{negative}" Text="{text}"'
        return f"<Region {attributes}><Vertices>{corners}</Vertices></Region>"

    def layer(number, name, *regions):
        body = "".join(region(*each) for each in regions)
        return f'<Annotation Id="{number}" Name="{name}"><Regions>{body}</Regions></Annotation>'

    body = "".join(layer(number, *each) for number, each in enumerate(layers, 1))
    return f"<Annotations>{body}</Annotations>"


def test_aperio(slide, tmp_path):
    small = box(0, 0, 70, 70)
    ruler = (4, 0, "", [(0, 0), (600, 400)])
    path = tmp_path / "a.xml"
    tumour = "Tumor", (0, 1, "", HOLE), (1, 0, "a note", A), (0, 0, "", ISLAND), ruler
    others = "", (1, 0, "Stroma", [B[0], B[2]]), (2, 0, "", [(500, 400), (300, 300)])
    path.write_text(aperio(("Fat", (0, 0, "", small)), tumour, others))
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    expected = 2 * inside(B)
    expected[((x - 400) / 100) ** 2 + ((y - 350) / 50) ** 2 < 1] = 3
    expected[(inside(A) & ~inside(HOLE)) | inside(ISLAND)] = 1
    expected[inside(small)] = 9
    found = labels(path, slide, {"Fat": 9, "Tumor": 1, "Stroma": 2, 3: 3})
    assert (found != expected).sum() <= 4
    with pytest.raises(ValueError, match="lack 'Stroma', None or '3'"):
        labels(path, slide, {"Fat": 9, "Tumor": 1})


def halo(*layers):
    def region(kind, negative, ring):
        corners = "".join(f'<V X="{x}" Y="{y}"/>' for x, y in ring)
        attributes = f'Type="{kind}" NegativeROA="{negative}"'
        return f"<Region {attributes}><Vertices>{corners}</Vertices></Region>"

    def layer(name, regions):
        body = "".join(region(*each) for each in regions)
        return f'<Annotation Name="{name}"><Regions>{body}</Regions></Annotation>'

    return f"<Annotations>{''.join(layer(*each) for each in layers)}</Annotations>"


def oval(middle, radii):
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    return ((x - middle[0]) / radii[0]) ** 2 + ((y - middle[1]) / radii[1]) ** 2 < 1


def test_halo(slide, tmp_path):
    tumour = [("Polygon", 1, HOLE), ("Polygon", 0, A), ("Pin", 0, [(5, 5)])]
    stroma = [("Rectangle", 0, [B[2], B[0]]), ("Ellipse", 0, [(300, 300), (500, 400)])]
    path = tmp_path / "a.annotations"
    path.write_text(halo(("Tumor", tumour), ("Stroma", stroma)))
    expected = (inside(A) & ~inside(HOLE)) + 2 * (inside(B) | oval((400, 350), (100, 50)))
    assert (labels(path, slide, {"Tumor": 1, "Stroma": 2}) != expected).sum() <= 4


def freehand(ring, closed=1):
    points = "".join(f"<point><x>{x}</x><y>{y}</y></point>" for x, y in ring)
    return "freehand", f"<closed>{closed}</closed><pointlist>{points}</pointlist>"


def ndpa(*views):
    def view(title, shape):
        annotation = '<annotation type="{}">{}</annotation>'.format(*shape)
        return f"<ndpviewstate><title>{title}</title><x>7</x><y>9</y>{annotation}</ndpviewstate>"

    return f"<annotations>{''.join(view(*each) for each in views)}</annotations>"


def hamamatsu(path, size, offset):
    """An NDPI slide of 0.25 mpp, whose centre is `offset` nanometres from the glass's centre."""
    tags = {65422: (SIGNED, offset[:1]), 65423: (SIGNED, offset[1:])}
    return tilecache.open(write_ndpi(path, picture(*size), interval=128, tags=tags))


def test_hamamatsu_counts_nanometres_from_the_middle_of_the_glass(tmp_path):
    offset = [3_000_000, -250_000]
    slide = hamamatsu(tmp_path / "a.ndpi", (WIDTH, HEIGHT), offset)

    def nanometres(pixels):
        return np.subtract(pixels, (WIDTH // 2, HEIGHT // 2)) * 250 + offset

    circle = "circle", "<x>{}</x><y>{}</y><radius>12500</radius>".format(*nanometres((400, 300)))
    line = freehand(nanometres(B), closed=0)
    path = tmp_path / "a.ndpi.ndpa"
    path.write_text(ndpa(("Tumor", freehand(nanometres(A))), ("Node", circle), ("Margin", line)))
    expected = inside(A) + 2 * oval((400, 300), (50, 50))
    assert (labels(path, slide, {"Tumor": 1, "Node": 2}) != expected).sum() <= 4
    dataset = PatchDataset(slide, [(0, 0)], 300, masks=tmp_path)
    same(dataset[0][1][0].numpy(), inside(A, size=(300, 300)).astype("u1"))


@pytest.mark.parametrize("wrap", [lambda own: own, lambda own: [{"_id": "1", "annotation": own}]])
def test_histomicstk(slide, tmp_path, wrap):
    outline, hole = ([[*point, 0] for point in ring] for ring in (A, HOLE))
    turned = {"center": [400, 100, 0], "width": 100, "height": 20, "rotation": np.arctan2(3, 4)}
    upright = {"center": [400, 350, 0], "width": 100, "height": 200, "rotation": np.pi / 2}
    elements = [
        {"type": "polyline", "closed": True, "points": outline, "holes": [hole], "group": "a"},
        {"type": "polyline", "closed": False, "points": hole, "group": "a"},
        {"type": "rectangle", **turned, "label": {"value": "b"}},
        {"type": "ellipse", **upright, "group": "c", "label": {"value": "a note"}},
        {"type": "circle", "center": [580, 60, 0], "radius": 30, "group": "c"},
        {"type": "point", "center": [5, 5, 0]},
    ]
    path = tmp_path / "a.json"
    path.write_text(json.dumps(wrap({"name": "n", "elements": elements})))
    rectangle = inside([(366, 62), (446, 122), (434, 138), (354, 78)])
    round_ones = oval((400, 350), (100, 50)) | oval((580, 60), (30, 30))
    expected = (inside(A) & ~inside(HOLE)) + 2 * rectangle + 3 * round_ones
    assert (labels(path, slide, {"a": 1, "b": 2, "c": 3}) != expected).sum() <= 40


def histomicstk(*shapes):
    lines = [{"type": "polyline", "closed": True, "points": r, "group": n} for n, r in shapes]
    return json.dumps({"elements": lines})


#: A writer for each annotation format. Each takes (class, ring) pairs.
WRITERS = {
    "QuPath": lambda *shapes: json.dumps([feature([ring], name) for name, ring in shapes]),
    "HistomicsTK": histomicstk,
    "ASAP": lambda *shapes: asap(*(("Polygon", *shape) for shape in shapes)),
    "Aperio": lambda *shapes: aperio(*((name, (0, 0, "", ring)) for name, ring in shapes)),
    "HALO": lambda *shapes: halo(*((name, [("Polygon", 0, ring)]) for name, ring in shapes)),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_labels_depend_on_neither_the_order_of_shapes_nor_the_files_name(slide, tmp_path, writer):
    twin = box(100, 100, 200, 200)
    shapes = [("a", A), ("b", HOLE), ("c", twin), ("a", ISLAND)]
    expected = np.zeros((HEIGHT, WIDTH), "u1")
    for name, ring in shapes:
        expected[inside(ring)] = " abc".index(name)
    names = itertools.cycle(["a.json", "a.xml", "a.txt", "a", "a.annotations"])
    for order, name in zip(itertools.permutations(shapes), names, strict=False):
        (tmp_path / name).write_text(WRITERS[writer](*order))
        same(labels(tmp_path / name, slide, {"a": 1, "b": 2, "c": 3}), expected)


@pytest.mark.parametrize(
    "properties",
    [
        {"classification": "Tumor"},
        {"classification": '{"name": "Tumor", "colorRGB": -1}'},
        {"classification": "{'color': [np.int32(255), 0, 0], 'name': np.str_('Tumor')}"},
        {"label": "Tumor"},
        {"label": {"value": "Tumor"}},
        {"class": "Tumor", "measurements": {"Area": float("nan"), "Ratio": float("inf")}},
        {"classification": {"name": "Tumor"}, "name": "Stroma"},
    ],
)
def test_the_usual_keys_of_a_class(slide, tmp_path, properties):
    path = write_geojson(tmp_path / "a.json", feature([A]) | {"properties": properties})
    same(labels(path, slide, {"Tumor": 2, "Stroma": 3}), 2 * inside(A).astype("u1"))


@pytest.mark.parametrize("key", ["childObjects", "children"])
def test_child_objects_at_any_depth(slide, tmp_path, key):
    def with_child(parent, child):
        return parent | {"properties": parent["properties"] | {key: [child]}}

    tree = with_child(feature([A], "a"), with_child(feature([HOLE], "b"), feature([ISLAND], "a")))
    for _ in range(100):
        tree = with_child({"type": "Feature", "geometry": None, "properties": {}}, tree)
    found = labels(write_geojson(tmp_path / "a.json", tree), slide, {"a": 1, "b": 2})
    same(found, (1 * inside(A) + inside(HOLE) - inside(ISLAND)).astype("u1"))


@pytest.mark.parametrize("attribute", ['Name="Tumor" Value=""', 'Name="Description" Value="Tumor"'])
def test_an_aperio_layers_attribute_is_its_class(slide, tmp_path, attribute):
    attributes = f"<Attributes><Attribute {attribute}/></Attributes><Regions>"
    (path := tmp_path / "a.xml").write_text(
        aperio(("", (0, 0, "", A))).replace("<Regions>", attributes)
    )
    same(labels(path, slide, {"Tumor": 2, "Description": 3}), 2 * inside(A).astype("u1"))


def test_an_inner_shape_shows_in_a_figure_of_eight_and_in_a_wider_ring(slide, tmp_path):
    eight, inner = [(300, 200), (500, 400), (500, 200), (300, 400)], box(305, 290, 325, 310)
    rings = [A, box(20, 30, 190, 210)], [A, HOLE]
    shapes = [
        feature(each, name) for each, name in zip([[inner], [eight], *rings], "abab", strict=True)
    ]
    found = labels(write_geojson(tmp_path / "a.json", *shapes), slide, {"a": 1, "b": 2})
    assert ((found == 1) == (inside(inner) | (inside(A) & ~inside(rings[0][1])))).all()


@pytest.mark.parametrize(
    "text",
    [
        '{"metadata": {"center": [1, 2]}, ' + json.dumps(SAVED["collection"])[1:],
        '{"attributes": {"features": 1, "properties": 2}, ' + histomicstk(("a", A), ("a", B))[1:],
        '[{"annotation": {"name": "empty"}}, ' + histomicstk(("a", A), ("a", B)) + "]",
        "<!DOCTYPE Annotations>" + WRITERS["Aperio"](("a", A), ("a", B)),
    ],
    ids=["metadata", "attributes", "no elements", "doctype"],
)
def test_what_a_file_has_beside_its_shapes_does_not_matter(slide, tmp_path, text):
    (tmp_path / "a").write_text(text)
    same(labels(tmp_path / "a", slide), (inside(A) | inside(B)).astype("u1"))


def test_qupath_on_a_sparse_tiff_is_not_shifted(tmp_path):
    path = write_pyramid(tmp_path / "a.tif", picture(WIDTH, HEIGHT), steps=(1,))
    for index in (0, 3):
        edit_chunk(path, "TileByteCounts", index, lambda _: 0)
    with pytest.warns(UserWarning, match="offset"):
        found = labels(write_geojson(tmp_path / "a.json", feature([B])), tilecache.open(path))
    same(found, inside(B).astype("u1"))


def test_a_line_that_crosses_itself_fills_all_that_it_winds_around(slide, tmp_path):
    path = write_geojson(tmp_path / "a.json", feature([A + A]))
    same(labels(path, slide), inside(A).astype("u1"))


def test_qupath_counts_from_the_corner_of_the_scanned_area(tmp_path):
    slide = tilecache.open(write_scn(tmp_path / "a.scn", picture(512, 512)))
    corner = [int(slide.properties[f"openslide.bounds-{axis}"]) for axis in "xy"]
    path = write_geojson(tmp_path / "a.json", feature([A]))
    assert min(corner) > 0
    for found, shift in [(labels(path, slide), corner), (labels(path, slide, offset=(0, 0)), 0)]:
        same(found, inside(np.add(A, shift), size=slide.dimensions).astype("u1"))


def in_plane(z):
    return {**feature([A])["geometry"], "plane": {"c": -1, "z": z, "t": 0}}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", "", "is empty"),
        ("a.json", "{", "not valid GeoJSON"),
        ("a.json", "[" * 100_000, "512"),
        ("a.json", '{"shapes": []}', "expected a GeoJSON 'type'"),
        ("a.json", json.dumps([feature([A]), feature([[[1, None]] * 3])]), "feature 2: its corner"),
        ("a.json", json.dumps(feature([[[1, "n/a"]] * 3])), "not pairs of numbers"),
        ("a.json", json.dumps(feature(A)), r"not a list of \[x, y\]"),
        ("a.json", json.dumps(feature([[[1, 1e300]] * 3])), "no position"),
        ("a.json", json.dumps({"type": "Feature"}), "'geometry' must be an object"),
        ("a.json", json.dumps([in_plane(0), in_plane(1)]), "several planes"),
        ("a.json.gz", "\x1f\x8b{}", "cannot be read"),
        ("a.json", "x,y\n1,2", "neither JSON nor XML"),
        ("a.json", '{"elements": [{"type": "blob"}]}', "element 1: its type is 'blob'"),
        ("a.json", '{"elements": [{"type": "circle", "center": [1, 1]}]}', "no 'radius'"),
        ("a.annotations", halo(("a", [("Blob", 0, A)])), "region 1: its Type is 'Blob'"),
        ("a.ndpa", ndpa(("a", freehand(A))), "XOffsetFromSlideCentre"),
        ("a.xml", "<a>" * 100_000, "nested over 64 deep"),
        ("a.xml", "<Annotations>", "not valid XML"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><a/>', "declares an entity"),
        ("a.xml", "<OME/>", "its root is <OME>"),
        ("a.xml", asap(("Blob", "", A)), "annotation 1 .*'blob'"),
        ("a.xml", asap(("Polygon", "", [("1,200", 3)] * 3)), "thousands"),
        ("a.xml", aperio(("", (0, "maybe", "", A))), "layer 1, region 1: its NegativeROA"),
        ("a.xml", aperio(("", (0, 0, "", A))).replace("Vertex", "V"), "layer 1, region 1"),
    ],
)
def test_bad_files_are_named_with_the_cause(slide, tmp_path, name, text, cause):
    (tmp_path / name).write_text(text, "latin-1")
    with pytest.raises(tilecache.TileCacheError, match=f"{name}.*{cause}"):
        labels(tmp_path / name, slide)


def test_a_mask_that_cannot_be_meant_is_warned_of(slide, tmp_path):
    with pytest.warns(UserWarning, match="only points and lines"):
        labels(write_geojson(tmp_path / "a.json", feature(A, kind="LineString")), slide)
    with pytest.warns(UserWarning, match="another slide"):
        labels(write_geojson(tmp_path / "a.json", feature([box(700, 0, 900, 50)])), slide)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("writer", WRITERS)
def test_random_edits_are_refused_or_read(slide, tmp_path, writer):
    rng = random.Random(0)
    pieces = ["", "-", "9" * 30, "1e308", "NaN", "null", "[]", "{}", '"', "\\", "\0", "é", "<V/>"]
    outcomes = set()
    for _ in range(500):
        words = re.findall(r"\w+|.", WRITERS[writer](("a", A), ("b", HOLE)))
        words[rng.randrange(len(words))] = rng.choice(pieces)
        (tmp_path / "a").write_text("".join(words))
        try:
            tilecache.open_annotations(tmp_path / "a", slide).thumbnail(64)
            outcomes.add("read")
        except tilecache.TileCacheError as error:
            outcomes.add("a bug" if "a bug" in str(error) else "refused")
    assert outcomes == {"read", "refused"}


def test_damaged_saved_masks_are_refused_or_read(slide, tmp_path):
    path = write_geojson(tmp_path / "a.json", feature([A, HOLE]))
    array = PatchDataset(slide, [(0, 0)], 8, masks=np.eye(6, 8))._images[1].images[0]
    for mask in (tilecache.open_annotations(path, slide), array):
        with pytest.raises(ValueError, match="has no tiles"):
            mask.tile(0, 0, 0)
        restore, (kind, cache, saved, name) = mask.__reduce__()
        for at in range(len(saved)):
            for byte in (0, 1, 0x7F, 0xFF):
                try:
                    other = restore(kind, cache, saved[:at] + bytes([byte]) + saved[at + 1 :], name)
                    other.read_region((-3, -3), 1, 170)
                except tilecache.TileCacheError as error:
                    assert "a bug" not in str(error)


def corpus_layers(path):
    """Parse a corpus annotation file into each layer's outlines and holes."""
    if path.suffix == ".geojson":
        outline, *holes = json.loads(path.read_text())["geometry"]["coordinates"]
        return [([outline], holes)]
    if path.suffix == ".json":
        saved = json.loads(path.read_text())
        return [(list(map(element_ring, each["annotation"]["elements"])), []) for each in saved]
    return list(map(layer_rings, ElementTree.parse(path).iter("Annotation")))


def layer_rings(layer):
    rings = [], []
    for region in [*layer.iter("Region"), *layer.iter("Coordinates")]:
        ring = [(float(at.get("X")), float(at.get("Y"))) for at in region.iter() if at.get("X")]
        if region.get("Type") in ("Rectangle", "Ellipse") and len(ring) == 2:
            ring = between(*np.array(ring), region.get("Type"))
        if len(ring) > 2:
            rings[region.get("NegativeROA") == "1"].append(ring)
    return rings


def between(first, second, kind):
    if kind == "Rectangle":
        return box(*first, *second)
    turns = np.linspace(0, 2 * np.pi, 500)
    return (first + second + (second - first) * np.column_stack([np.cos(turns), np.sin(turns)])) / 2


def element_ring(element):
    if element["type"] == "polyline":
        return [point[:2] for point in element["points"]]
    corners = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2
    corners = corners.real * element["width"] + 1j * corners.imag * element["height"]
    corners = corners * np.exp(1j * element["rotation"]) + complex(*element["center"][:2])
    return np.column_stack([corners.real, corners.imag])


@pytest.mark.parametrize(
    "path", corpus(*(f"annotations/*.{ending}" for ending in ("*json", "xml", "annotations")))
)
def test_real_annotations(path, tmp_path):
    blank = tmp_path / "blank.tif"
    tiles = (b"" for _ in range(80 * 60))
    shape = {"shape": (60 * 1024, 80 * 1024), "dtype": "u1", "tile": (1024, 1024)}
    tifffile.imwrite(blank, tiles, **shape, compression="zlib")
    mask = tilecache.open_annotations(path, mask_of=tilecache.open(blank, mpp=1))
    layers = corpus_layers(path)
    rings = [ring for outlines, holes in layers for ring in outlines + holes]
    views = [((0, 0), (320, 240), 256)]
    some = rings[:: 1 + len(rings) // 20]
    views += [(np.subtract(ring[2], 100).round(), (100, 100), 2.37) for ring in some]
    for corner, size, step in views:
        expected = np.zeros(size[::-1], bool)
        for outlines, holes in layers:
            # A hole cuts the outlines that are larger than itself.
            own = np.zeros_like(expected)
            for ring in sorted(outlines + holes, key=area, reverse=True):
                own[inside(ring, corner, size, step)] = not any(ring is hole for hole in holes)
            expected |= own & inside(box(0, 0, *mask.dimensions), corner, size, step)
        assert expected.any() or min(corner) < 0
        assert (mask.read_at_mpp(corner, step, size)[..., 0] != expected).mean() < 0.001


@pytest.mark.parametrize("path", corpus("annotations/mixed.ndpa"))
def test_a_real_ndpa_has_one_area_among_its_marks(path, tmp_path):
    slide = hamamatsu(tmp_path / "a.ndpi", (WIDTH, 1024), [-300_000, -400_000])
    same(labels(path, slide), inside(box(120, 112, 520, 912), size=(WIDTH, 1024)).astype("u1"))
