"""Tables of slide, x, y and label, as spreadsheets and scripts save them."""

import codecs
import csv
import io
import itertools
import operator
import re
import unicodedata
from array import array
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._common.arguments import Array
from ..._common.paths import PathLike, decode_path, open_file
from ..._common.urls import redact, safe_repr
from ..._errors import InvalidArgumentError, NotFoundError, TileCacheError, unreadable
from .slide_ids import SlideIds

# Each column's own name, and those that stand in if no column has it.
_NAMES = {
    "slide": ("slidepath", "slideid", "path", "filepath", "file", "filename", "wsi", "image"),
    "x": ("coordx", "xcoord"),
    "y": ("coordy", "ycoord"),
    "label": ("labels", "class", "target"),
}
_SEPARATORS = ",;\t| "
_TITLE_LINES = 50
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_NOT_A_VALUE = {"", "na", "n/a", "#n/a", "nan", "null"}


class Table(NamedTuple):
    slides: list[str]
    #: (slide number, x, y)
    rows: Array
    labels: Array | None


class _Layout(NamedTuple):
    separator: str
    columns: dict[str, int]
    header: list[str] | None
    first_line: int


def _split(lines: Iterator[str] | list[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


class _Reader:
    def __init__(self, path: str, classes: list[str], slides: SlideIds) -> None:
        self.path = path
        self.classes = set(classes)
        self.slides = slides
        self.row = 0
        self.separator = ","

    def error(self, cause: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"{self.path!r}, row {self.row}: {cause}")

    def columns(self, cells: list[str]) -> dict[str, int]:
        names = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
        found = {
            column: [at for at, name in enumerate(names) if name == column]
            or [at for at, name in enumerate(names) if name in others]
            for column, others in _NAMES.items()
        }
        if not (found["slide"] and found["x"] and found["y"]):
            return {}
        for column, places in found.items():
            if len(places) > 1:
                both = " and ".join(repr(cells[at]) for at in places)
                raise self.error(f"{both} could each be the {column}: rename one")
        return {column: places[0] for column, places in found.items() if places}

    def layout(self, lines: list[str]) -> _Layout:
        """The first line that is a header, or a row of path, x, y and label."""
        for self.row, line in enumerate(lines, 1):
            for separator in _SEPARATORS:
                cells = [cell.strip() for cell in next(_split([line], separator), [])]
                if columns := self.columns(cells):
                    return _Layout(separator, columns, cells, self.row + 1)
                # Below any other text, which may be a header, the order of columns is unknown.
                is_first = not "".join(lines[: self.row - 1]).strip()
                if is_first and len(cells) in (3, 4) and all(map(_NUMBER.fullmatch, cells[1:3])):
                    columns = dict(zip(_NAMES, range(len(cells)), strict=False))
                    return _Layout(separator, columns, None, self.row)
        self.row = 1
        start = redact(lines[0].strip())[:80] if lines else ""
        raise self.error(f"expected a header with the columns slide, x and y, not {start!r}")

    def number(self, text: str) -> float | None:
        if not _NUMBER.fullmatch(text):
            return None
        grouped = _THOUSANDS.fullmatch(text)
        if grouped and (grouped[1] == "," or self.separator == ";"):
            raise self.error(
                f"{safe_repr(text)} may have a decimal or a thousands mark: write it without"
            )
        return float(text.replace(",", "."))

    def coordinate(self, text: str, name: str) -> int:
        value = self.number(text)
        if value is None or not value.is_integer() or abs(value) >= 2**31:
            raise self.error(f"{name} must be a whole number of pixels, not {safe_repr(text)}")
        return int(value)

    def slide(self, text: str) -> str:
        try:
            return self.slides.path(text)
        except (NotFoundError, InvalidArgumentError) as error:
            raise type(error)(*self.error(str(error)).args) from None

    def class_of(self, text: str, number: float | None) -> str:
        """2.0 may stand for the class 2."""
        if number is not None and number.is_integer() and str(int(number)) in self.classes:
            return str(int(number))
        return text

    def labels(self, first_rows: dict[str, int]) -> Array:
        """The value of each distinct label: numbers if all are, or else the texts."""
        numbers: dict[str, float | None] = {}
        spellings: dict[str, str] = {}
        first_spellings = {text: text for text in first_rows}
        for text, self.row in first_rows.items():
            if text in self.classes:
                numbers[text] = None
                continue
            if text.lower() in _NOT_A_VALUE:
                raise self.error(
                    f"the label is missing ({safe_repr(text)}): give one, or drop the row"
                )
            plain = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
            other = first_spellings[text] = spellings.setdefault(plain, text)
            # An accent may be a character of its own.
            if unicodedata.normalize("NFC", other) != unicodedata.normalize("NFC", text):
                raise self.error(
                    f"the label {safe_repr(text)} is {other!r} in row {first_rows[other]}"
                )
            numbers[text] = self.number(text)
        if None in numbers.values():
            # Objects, so that rows share their texts.
            names = [self.class_of(first_spellings[text], numbers[text]) for text in numbers]
            return np.array(names, object)
        values = np.array(list(numbers.values()), np.float64)
        return values.astype(np.int64 if (values == np.rint(values)).all() else np.float32)

    def table(self, file: Iterator[str]) -> Table:
        start = list(itertools.islice(file, _TITLE_LINES))
        self.separator, columns, header, first = self.layout(start)
        width = max(columns.values()) + 1 if header is None else len(header)
        paths, slides, labels, first_rows = (dict[str, int]() for _ in range(4))
        rows, codes = array("i"), array("i")
        reader = _split(itertools.chain(start[first - 1 :], file), self.separator)
        pick = operator.itemgetter(*(columns.get(name, 0) for name in _NAMES))
        has_labels = "label" in columns
        for raw in reader:
            if len(raw) == width:
                # Nearly all rows have plain numbers, and a slide and a label that were met before.
                name, left, top, label = pick(raw)
                is_known = name in slides and (label in labels or not has_labels)
                if is_known and left.isdecimal() and top.isdecimal() and len(left) < 10 > len(top):
                    rows.extend((slides[name], int(left), int(top)))
                    if has_labels:
                        codes.append(labels[label])
                    continue
            self.row = first - 1 + reader.line_num
            cells = [cell.strip() for cell in raw]
            if not any(cells) or cells == header or (cells[0][:1] == "#" and len(cells) < width):
                continue
            if len(cells) <= max(columns.values()) or any(cells[width:]):
                raise self.error(f"it has {len(cells)} cells, and the table has {width} columns")
            x, y = (self.coordinate(cells[columns[name]], name) for name in "xy")
            if (name := cells[columns["slide"]]) not in slides:
                slides[name] = paths.setdefault(self.slide(name), len(paths))
            rows.extend((slides[name], x, y))
            if has_labels:
                first_rows.setdefault(label := cells[columns["label"]], self.row)
                codes.append(labels.setdefault(label, len(labels)))
        found = self.labels(first_rows)[np.asarray(codes)] if any(labels) else None
        return Table(list(paths), np.asarray(rows).reshape(-1, 3), found)


def read(
    file: PathLike, encoding: str, classes: list[str], slides: PathLike | Iterable[PathLike] | None
) -> Table:
    """A label that is among `classes` stays as it is written."""
    try:
        codecs.lookup(encoding or "utf-8")
    except LookupError:
        raise InvalidArgumentError(f"there is no encoding {safe_repr(encoding)}") from None
    reader = _Reader(decode_path(file), classes, SlideIds(decode_path(file), slides))
    try:
        with io.TextIOWrapper(open_file(file), encoding, newline="") as opened:
            return reader.table(opened)
    except TileCacheError:
        raise
    except OSError as error:
        raise unreadable(reader.path, "a table", error) from None
    except UnicodeError as error:
        raise InvalidArgumentError(
            f"{reader.path!r} is not in {encoding} ({error}): pass encoding='utf-16' or 'cp1252'"
        ) from None
    except csv.Error as error:
        raise reader.error(f"the text after it is not CSV: {error}") from None
