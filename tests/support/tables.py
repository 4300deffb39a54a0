"""Saving a user's file in each format, and reading it as a battery."""

import csv
import io
import zipfile

import openpyxl
import pytest

from devicemark.batteries import load_battery
from devicemark.support.errors import DevicemarkError


def delimited(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def saved(folder, text, name="b.csv"):
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder / name


def workbook(folder, rows, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save(folder / "b.xlsx")
    return folder / "b.xlsx"


def rewritten(path, part, old, new):
    """For what other programs write, and openpyxl does not."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert old in parts[part]
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (parts | {part: parts[part].replace(old, new)}).items():
            archive.writestr(name, content)
    return path


def items(path):
    return load_battery(str(path)).items


def refused(path):
    with pytest.raises(DevicemarkError) as error:
        items(path)
    return str(error.value)
