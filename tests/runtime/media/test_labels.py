import json
import unicodedata

import pytest

from nnloop.protocol import NNLoopError
from nnloop.runtime.media.labels import parse_labels

NAMES = ["background", "tabby, tabby cat", "crème brûlée", "3 wheeler", "猫"]


def lines(form, first=0):
    return "".join(form.format(index, name) + "\n" for index, name in enumerate(NAMES, first))


PLAIN = lines("{1}")
FORMS = {
    "plain": PLAIN,
    "no last newline": PLAIN.rstrip(),
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "BOM": PLAIN.encode("utf-8-sig"),
    "UTF-16": PLAIN.encode("utf-16"),
    "decomposed accents": unicodedata.normalize("NFD", PLAIN),
    "blank lines around": f"\n{PLAIN}\n\n",
    "double spaced": lines("{1}\n"),
    "trailing spaces": lines("{1} \t"),
    "a note at the end": f"{PLAIN}\nand 255 means ignore\n",
    "quoted": lines('"{1}"'),
    "index and spaces": lines("{:3}  {}"),
    "index and tab": lines("{}\t{}"),
    "index and colon": lines("{}:{}"),
    "index and full stop from one": lines("{}. {}", 1),
    "index with BOM and CRLF": lines("{} {}\r").encode("utf-8-sig"),
    "index in any order": "\n".join(reversed(lines("{} {}").splitlines())),
    "index under a title": "My classes\n\n" + lines("{} {}"),
    "CSV": lines('{},"{}"'),
    "CSV with semicolons and a header": "id;label\n" + lines("{};{}"),
    "AudioSet's class map": "index,mid,display_name\n" + lines('{0},/m/0{0},"{1}"'),
    "table under a title, name first": "sep=,\nMy classes\n\nDisplay Name,Index\n" + lines('"{1}",{0}.0'),
    "no-break spaces": PLAIN.replace(" ", "\xa0"),
    "printed dict": "{" + lines("{}: '{}',").rstrip(",\n") + "}",
    "JSON list": json.dumps(NAMES),
    "JSON by index": json.dumps({index: ["n0", name] for index, name in enumerate(NAMES)}, indent=1),
    "JSON by name": json.dumps({name: index for index, name in enumerate(NAMES)}),
    "JSON config": json.dumps({"size": 3, "id2label": dict(enumerate(NAMES))}),
}


def parse(content):
    return parse_labels(content if isinstance(content, bytes) else content.encode(), "labels.txt")


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_labels(form):
    assert parse(FORMS[form]).fitted(len(NAMES)).names == dict(enumerate(NAMES))


@pytest.mark.parametrize("names", [["0", "1", "2"], ["10 cents", "20 cents"], ["1 euro", "1 pound", "2 euros"], ["7"]])
def test_numbers_in_names_are_not_indexes(names):
    assert parse("\n".join(names)).names == dict(enumerate(names))


def test_indexes_and_blank_lines_may_leave_classes_unnamed():
    assert parse("0 person\n1 bicycle\n12 stop sign\n").fitted(13)[12] == "stop sign"
    labels = parse("person\n\ncar\n").fitted(3)
    assert (labels[1], labels[2]) == (None, "car")


@pytest.mark.parametrize("classes", [4, 6, 1000])
def test_a_wrong_count_does_not_fit(classes):
    assert parse(PLAIN).fitted(classes) is None
    assert parse(lines("{} {}")).fitted(classes) is None


@pytest.mark.parametrize(
    ("content", "message"),
    [(b" \n", "has no labels"), (b'{"a": "b"}', "has no labels"), (b"cat\ncaf\xe9\n", "line 2: not UTF-8")],
)
def test_unusable_files(content, message):
    with pytest.raises(NNLoopError, match=message):
        parse(content)
