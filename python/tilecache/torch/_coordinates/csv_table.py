"""Reads CSV tables of slide, x, y and label, in the dialects of spreadsheets and scripts."""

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
from ..._common.paths import PathLike, decode_path, open_file, unreadable
from ..._common.urls import redact, safe_repr
from ..._errors import InvalidArgumentError, NotFoundError, TileCacheError
from .slide_ids import SlideResolver

# The aliases of each column. They are tried only if no column has the proper name.
_COLUMN_ALIASES = {
    "slide": ("slidepath", "slideid", "path", "filepath", "file", "filename", "wsi", "image"),
    "x": ("coordx", "xcoord"),
    "y": ("coordy", "ycoord"),
    "label": ("labels", "class", "target"),
}
_SEPARATORS = ",;\t| "
_MAX_PREAMBLE_LINES = 50
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_MISSING_VALUES = {"", "na", "n/a", "#n/a", "nan", "null"}


class Table(NamedTuple):
    slides: list[str]
    #: One row of (slide number, x, y) for each patch.
    rows: Array
    labels: Array | None


class _Layout(NamedTuple):
    separator: str
    columns: dict[str, int]
    header: list[str] | None
    first_line: int


def _csv_reader(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


class _TableParser:
    def __init__(self, path: str, classes: list[str], slides: SlideResolver) -> None:
        self.path = path
        self.classes = set(classes)
        self.slides = slides
        self.row = 0
        self.separator = ","

    def error(self, reason: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"{self.path!r}, row {self.row}: {reason}")

    def columns(self, cells: list[str]) -> dict[str, int]:
        """Map each column's name to its index, or return {} if `cells` is not a header."""
        names = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
        found = {
            column: [at for at, name in enumerate(names) if name == column]
            or [at for at, name in enumerate(names) if name in others]
            for column, others in _COLUMN_ALIASES.items()
        }
        if not (found["slide"] and found["x"] and found["y"]):
            return {}
        for column, matches in found.items():
            if len(matches) > 1:
                both = " and ".join(repr(cells[at]) for at in matches)
                raise self.error(f"{both} could each be the {column}: rename one")
        return {column: matches[0] for column, matches in found.items() if matches}

    def layout(self, lines: list[str]) -> _Layout:
        """Find the header, or else a first row of slide, x, y and an optional label."""
        for self.row, line in enumerate(lines, 1):
            for separator in _SEPARATORS:
                cells = [cell.strip() for cell in next(_csv_reader([line], separator), [])]
                if columns := self.columns(cells):
                    return _Layout(separator, columns, cells, self.row + 1)
                # Only the first line can start a table without a header. Any text above it could be
                # an unrecognised header, with the columns in another order.
                is_first = not "".join(lines[: self.row - 1]).strip()
                if is_first and len(cells) in (3, 4) and all(map(_NUMBER.fullmatch, cells[1:3])):
                    columns = dict(zip(_COLUMN_ALIASES, range(len(cells)), strict=False))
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
        """The class that a label names. The label "2.0" names the class "2", if there is one."""
        if number is not None and number.is_integer() and str(int(number)) in self.classes:
            return str(int(number))
        return text

    def labels(self, first_rows: dict[str, int]) -> Array:
        """The value of each distinct label: numbers if all labels are numeric, or else strings.

        `first_rows` maps each label to the row in which it first occurs.
        """
        numbers: dict[str, float | None] = {}
        spellings: dict[str, str] = {}
        first_spellings = {text: text for text in first_rows}
        for text, self.row in first_rows.items():
            if text in self.classes:
                numbers[text] = None
                continue
            if text.lower() in _MISSING_VALUES:
                raise self.error(
                    f"the label is missing ({safe_repr(text)}): give one, or drop the row"
                )
            folded = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
            other = first_spellings[text] = spellings.setdefault(folded, text)
            # NFC makes a composed accent equal to a letter with a combining accent.
            if unicodedata.normalize("NFC", other) != unicodedata.normalize("NFC", text):
                raise self.error(
                    f"the label {safe_repr(text)} is {other!r} in row {first_rows[other]}"
                )
            numbers[text] = self.number(text)
        if None in numbers.values():
            # With dtype object, all rows that have the same label share one string.
            names = [self.class_of(first_spellings[text], numbers[text]) for text in numbers]
            return np.array(names, object)
        values = np.array(list(numbers.values()), np.float64)
        return values.astype(np.int64 if (values == np.rint(values)).all() else np.float32)

    def table(self, file: Iterator[str]) -> Table:
        start = list(itertools.islice(file, _MAX_PREAMBLE_LINES))
        self.separator, columns, header, first = self.layout(start)
        width = max(columns.values()) + 1 if header is None else len(header)
        paths, slides, labels, first_rows = (dict[str, int]() for _ in range(4))
        rows, codes = array("i"), array("i")
        reader = _csv_reader(itertools.chain(start[first - 1 :], file), self.separator)
        pick = operator.itemgetter(*(columns.get(name, 0) for name in _COLUMN_ALIASES))
        has_labels = "label" in columns
        for raw in reader:
            if len(raw) == width:
                # Fast path: plain integers, with a slide and a label that have been seen before.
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
    """Read a table. A label that is one of `classes` is never taken for a number or a blank."""
    try:
        codecs.lookup(encoding or "utf-8")
    except LookupError:
        raise InvalidArgumentError(f"there is no encoding {safe_repr(encoding)}") from None
    reader = _TableParser(decode_path(file), classes, SlideResolver(decode_path(file), slides))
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
        raise reader.error(f"the text after this row is not valid CSV: {error}") from None
