"""Label files: one name to a line, with or without indexes, a table with a header, or JSON."""

import csv
import itertools
import json
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from attrs import evolve, frozen

from ...protocol.limits import within
from ...protocol.status import invalid, require

MAX_LABEL_BYTES = 2**26

# "7 cat", "7: cat", "7,cat", "7. cat", "7<tab>cat", and a line of a printed Python dict: "{7: 'cat',".
_INDEXED = re.compile(r"""\{?"?(\d{1,9})"?(?:\s*([:,;=|)]|\.(?!\d))\s*|\s+|$)(.*)""")
_QUOTED = re.compile(r"""(["'])(.*)\1\s*[,}]?""")
_NAME_COLUMNS = ("displayname", "name", "classname", "labelname", "label", "class", "category")
_MAX_TITLE_LINES = 8


@frozen
class Labels:
    source: str
    names: Mapping[int, str]
    indexed: bool = False
    """Whether the file gave the indexes. It may then leave classes out."""

    def __getitem__(self, index: int) -> str | None:
        return self.names.get(index)

    @property
    def count(self) -> int:
        return max(self.names) + 1

    def shifted(self, offset: int) -> "Labels":
        names = {index + offset: name for index, name in self.names.items() if index + offset >= 0}
        require(names, f"{self.source}: an offset of {offset} leaves no labels")
        return evolve(self, names=names)

    def fitted(self, classes: int) -> "Labels | None":
        """These labels for an output of so many classes, or None if they do not fit it."""
        if self.count == classes:
            return self
        if self.indexed and min(self.names) == 1 and self.count == classes + 1:
            return self.shifted(-1)  # numbered from one
        if not self.indexed and len(self.names) == classes:
            return evolve(self, names=dict(enumerate(self.names.values())))  # the blank lines were only spacing
        if not self.indexed and self[classes] is None and all(map(self.names.get, range(classes))):
            return evolve(self, names={index: self.names[index] for index in range(classes)})  # a note follows
        return None


def _unquoted(text: str) -> str:
    match = _QUOTED.fullmatch(text)
    return match[2].replace('""', '"') if match else text


def _from_json(text: str) -> tuple[dict[int, str], bool] | None:
    """["cat", ...], {"0": "cat"}, Keras's {"0": ["n02123045", "cat"]}, {"cat": 0}, or a config with "id2label"."""
    try:
        value: Any = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if isinstance(value, dict):
        value = value.get("id2label", value)
    if isinstance(value, list):
        return {index: str(name) for index, name in enumerate(value)}, False
    if not isinstance(value, dict):
        return None
    if all(isinstance(index, int) and index >= 0 for index in value.values()):
        return {index: name for name, index in value.items()}, True
    if all(re.fullmatch(r"\d{1,9}", key) for key in value):
        return {
            int(key): str(name[-1] if name and isinstance(name, list) else name) for key, name in value.items()
        }, True
    return {}, True


def _from_table(lines: list[str]) -> dict[int, str] | None:
    """Rows under a header such as "index,mid,display_name", which may itself be under a title."""
    for at, delimiter in itertools.product(range(min(len(lines), _MAX_TITLE_LINES)), ",;\t"):
        header = [re.sub("[^a-z]", "", heading.lower()) for heading in lines[at].split(delimiter)]
        name = next((header.index(heading) for heading in _NAME_COLUMNS if heading in header), None)
        if name is None or len(header) < 2:
            continue
        try:
            rows = [row for row in csv.reader(lines[at + 1 :], delimiter=delimiter, skipinitialspace=True) if any(row)]
        except csv.Error:
            return None
        for index in range(len(header)) if rows and min(map(len, rows)) >= len(header) else ():
            if index != name and all(re.fullmatch(r"\d{1,9}(\.0+)?\s*", row[index]) for row in rows):
                return {int(float(row[index])): row[name].strip() for row in rows}
    return None


def _from_indexed_lines(lines: list[str]) -> dict[int, str] | None:
    matches = [_INDEXED.fullmatch(line) for line in lines if line not in ("{", "}")]
    title = next((at for at, match in enumerate(matches) if match), 0)
    if title < min(_MAX_TITLE_LINES, len(matches) / 2):
        del matches[:title]
    names = {int(match[1]): _unquoted(match[3]) for match in matches if match}
    # Names may be, or begin with, numbers: "0", "1", "2" or "10 cents", "20 cents".
    looks_indexed = len(names) == len(matches) and min(names, default=2) <= 1
    return names if looks_indexed and sum(map(bool, names.values())) > len(names) / 2 else None


def parse_labels(content: bytes, source: str) -> Labels:
    within(len(content), MAX_LABEL_BYTES, f"the size in bytes of {source}")
    try:
        text = unicodedata.normalize("NFC", content.decode(json.detect_encoding(content))).replace("\xa0", " ")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise invalid(f"{source}, line {line}: not UTF-8 text; save the file as UTF-8") from None
    lines = [line.strip() for line in text.strip().splitlines()]
    filled = [line for line in lines if line]
    require(filled, f"{source} has no labels")
    if parsed := _from_json(text):
        names, indexed = parsed
    elif names := _from_table(filled) or _from_indexed_lines(filled):
        indexed = True
    else:
        names, indexed = {index: _unquoted(line) for index, line in enumerate(lines) if line}, False
    require(names, f"{source} has no labels")
    return Labels(source, names, indexed)
