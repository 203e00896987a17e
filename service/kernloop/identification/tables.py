"""Finds the table in a file: delimited text, a spreadsheet or a MATLAB file."""

import csv
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from bs4.dammit import UnicodeDammit

from kernloop.identification.cells import decimal_mark, is_value, is_word
from kernloop.identification.report import MAX_LOG_BYTES

MAX_COLUMNS = 2000
HEAD_ROWS = 400  # the layout is judged from these

Rows = list[list[str]]


class Column(NamedTuple):
    labels: list[str]  # its name, then any other headings over it, such as a unit
    cells: pd.Series
    decimal: str | None = None  # the decimal mark that the rest of the file suggests

    @property
    def name(self) -> str:
        return self.labels[0] if self.labels else ""


def read_table(path: Path) -> list[Column]:
    """The format is told from the content, so the file's name does not matter."""
    if path.stat().st_size > MAX_LOG_BYTES:
        raise ValueError(f"a log holds at most {MAX_LOG_BYTES >> 20} MiB")
    with path.open("rb") as file:
        start = file.read(8)
    if not start:
        raise ValueError("it is empty")
    if not start.startswith((b"MATLAB ", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _read_text(path)
    try:
        return _read_matlab(path) if start.startswith(b"MATLAB") else _read_workbook(path)
    except Exception as error:  # these libraries raise many types for a damaged file
        raise ValueError(f"cannot read it as a workbook or MATLAB file: {error}") from error


def _read_text(path: Path) -> list[Column]:
    encoding = UnicodeDammit(
        path.read_bytes(), user_encodings=["utf-8", "cp1252"]
    ).original_encoding
    with path.open(encoding=encoding) as file:
        lines = [line.lstrip("\ufeff#%").strip(" \n") for line in islice(file, HEAD_ROWS)]
        separator = _separator(lines[len(lines) // 2 :])
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            rows, ends = [], [0]  # a quoted cell can span lines
            for row in reader:
                rows.append([cell.strip() for cell in row])
                ends.append(reader.line_num)
            first, labels = _layout(rows, ragged=separator == " ")
            file.seek(0)
            for _ in range(ends[first]):
                file.readline()
            frame = pd.read_csv(
                file,
                sep=r"\s+" if separator == " " else separator,
                names=range(len(labels)),
                usecols=range(len(labels)),
                skipinitialspace=True,
            )
        except (csv.Error, pd.errors.ParserError) as error:
            raise ValueError(f"cannot read it as delimited text: {error}") from None
    decimal = decimal_mark(cell for row in rows[first:] for cell in row)
    return _columns(frame, labels, decimal or {";": ",", ",": None}.get(separator))


def _separator(lines: list[str]) -> str:
    """Commas and spaces come last, because they also stand inside numbers and dates."""
    lines = [line for line in lines if re.search(r"\d", line)]

    def mostly(holds: Iterator[bool]) -> bool:
        return sum(holds) > len(lines) / 2

    for separator in "\t;|":
        rows = ([cell.strip('" ') for cell in line.split(separator)] for line in lines)
        if mostly(len(row) > 1 and any(map(is_value, row)) for row in rows):
            mixed = any(re.search(r"(^|\t) *[-+.\deE]+  +[-+.\d]", line) for line in lines)
            return " " if mixed else separator
    spaced = mostly(" " in line and all(map(is_value, line.split())) for line in lines)
    return "," if not spaced and mostly("," in line for line in lines) else " "


def _layout(rows: Rows, ragged: bool = False) -> tuple[int, list[list[str]]]:
    """The first row of data, and each column's labels. Titles above the header are passed over."""
    body = [row for row in rows if any(map(is_value, row))]
    body = body[len(body) // 2 :]
    if not body:
        raise ValueError("it has no rows of numbers")
    if max(map(len, rows)) > MAX_COLUMNS:
        raise ValueError(f"it has over {MAX_COLUMNS} columns: each signal must be a column")
    values = Counter(i for row in body for i, cell in enumerate(row) if is_value(cell))
    numeric = [i for i, count in values.items() if count >= max(values.values()) / 2]

    def is_heading(row: list[str]) -> bool:
        cells = [row[i] for i in numeric if i < len(row)]
        words = sum(map(is_word, cells))
        return sum(map(is_value, cells)) <= words and any(map(is_word, row))

    filled = [i for i, row in enumerate(rows) if any(row)]
    starts = (
        n for n in range(len(filled)) if not any(is_heading(rows[i]) for i in filled[n : n + 3])
    )
    count = next(starts, None)
    if count is None:
        raise ValueError("it has no rows of numbers")
    first = filled[count]
    width = max(len(row) for row in rows[first:])
    headings = [rows[i] for i in filled[:count]]
    if ragged:  # with spaces between cells, a heading of another length cannot be lined up
        headings = [re.split(r" (?![(\[])", " ".join(row)) for row in headings]
        headings = [row for row in headings if len(row) == width]
    return first, _labels(headings[-3:], numeric, width)


def _labels(headings: Rows, numeric: list[int], width: int) -> list[list[str]]:
    """The names are the fullest heading row: group names and units repeat or leave blanks."""

    def distinct_names(row: list[str]) -> int:
        cells = {row[i] for i in numeric if i < len(row)}
        return sum(is_word(cell) and cell[0] not in "([" for cell in cells)

    best = max(range(len(headings)), key=lambda i: distinct_names(headings[i]), default=0)
    if not headings or distinct_names(headings[best]) < min(2, len(numeric)):
        return [[] for _ in range(width)]
    if len(headings[best]) <= max(numeric):
        raise ValueError(
            f"its header names {len(headings[best])} columns but its rows have {max(numeric) + 1}: "
            "if commas also stand inside numbers, save it with semicolons between the cells"
        )
    ordered = headings[best:] + headings[:best]
    return [[row[i] if i < len(row) else "" for row in ordered] for i in range(width)]


def _columns(frame: pd.DataFrame, labels: list[list[str]], decimal: str | None) -> list[Column]:
    """A lone empty row is layout. Several in a row are missing samples, and stay."""
    empty = frame.isna().all(axis=1)
    lone = empty & ~empty.shift(1, fill_value=False) & ~empty.shift(-1, fill_value=False)
    frame = frame[~lone] if lone.any() else frame
    columns = [Column(names, frame[i].infer_objects(), decimal) for i, names in enumerate(labels)]
    return [column for column in columns if column.name or column.cells.notna().any()]


def _read_workbook(path: Path) -> list[Column]:
    """The largest sheet: the others are usually notes."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_LOG_BYTES:
                raise ValueError(f"it unpacks to over {MAX_LOG_BYTES >> 20} MiB")
    with path.open("rb") as file:
        sheets = pd.read_excel(file, None, header=None, engine="calamine", dtype=object)
    sheet = max(sheets.values(), key=lambda sheet: sheet.count().sum())
    rows = sheet.head(HEAD_ROWS).fillna("").map(lambda cell: str(cell).strip()).to_numpy().tolist()
    first, labels = _layout(rows)
    texts = (cell for cell in sheet[first:HEAD_ROWS].to_numpy().ravel() if isinstance(cell, str))
    return _columns(sheet[first:].reset_index(drop=True), labels, decimal_mark(texts))


def _read_matlab(path: Path) -> list[Column]:
    """Vectors in the file's order, then scalars. Column 2 of a matrix `data` is named `data2`."""
    from pymatreader import read_mat  # it loads HDF5, which other logs do not need

    found = sorted(_vectors("", read_mat(path)), key=lambda pair: pair[1].size == 1)
    rows = max((vector.size for _, vector in found), default=0)
    if len(found) > MAX_COLUMNS or 8 * rows * len(found) > MAX_LOG_BYTES:
        raise ValueError(f"it unpacks to over {MAX_COLUMNS} columns or {MAX_LOG_BYTES >> 20} MiB")
    return [Column([name], pd.Series(vector).reindex(range(rows))) for name, vector in found]


def _vectors(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, dict):
        for key, item in value.items():
            if not key.startswith("__"):
                yield from _vectors(f"{name}.{key}".lstrip("."), item)
    elif not isinstance(value, list) and (array := np.squeeze(value)).dtype.kind in "biuf":
        if array.ndim < 2:
            yield name, np.atleast_1d(array).astype(float)
        elif array.ndim == 2:
            for number, vector in enumerate(array.T if len(array) > array.shape[1] else array, 1):
                yield f"{name}{number}", vector.astype(float)
