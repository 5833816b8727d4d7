from html.parser import HTMLParser

import numpy as np
import pytest

from nnloop.device.npu import BUILTIN_PROFILES, resolve_devices
from nnloop.protocol import Model
from nnloop.runtime.cli.plan_table import print_report
from nnloop.runtime.reports import explain, render_html
from support.commands import nnloop
from support.litert import Constant, Graph, Input, Output, schema, tflite_file
from support.planning import UNIT, Layers

MARKUP = '"><script>alert(1)</script>\x1b[31m'


@pytest.fixture
def model(tmp_path, monkeypatch):
    """CONV_2D, a refused TILE, CONV_2D, a refused custom operator, and a RELU of no weight."""
    monkeypatch.setenv("COLUMNS", "80")
    graph = Graph()

    def conv(x, depth):
        weights = Constant(np.ones((32, 3, 3, depth), np.int8), UNIT)
        options = schema.Conv2DOptionsT(strideW=1, strideH=1)
        return graph.apply("CONV_2D", [x, weights], Output("int8", UNIT, name=MARKUP), options)

    x = conv(Input(np.zeros((1, 64, 64, 16), np.int8), UNIT, name="image"), 16)
    x = conv(graph.apply("TILE", [x, np.int32([1, 1, 1, 2])], Output("int8", UNIT)), 64)
    x = graph.apply(MARKUP, [x], Output("int8", UNIT, (1, 4)), b"")
    graph.outputs = [graph.apply("RELU", [x], Output("int8", UNIT))]
    (path := tmp_path / "<b>.tflite").write_bytes(tflite_file(graph))
    return path


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


def test_json(model):
    plan = nnloop("plan", model, "--json").json
    steps = [(step["device"], step["operations"], step["input_bytes"]) for step in plan["steps"]]
    assert steps == [("vsi-npu", [0], 65536), ("cpu", [1], 131072), ("vsi-npu", [2], 262144), ("cpu", [3, 4], 131072)]
    assert plan["modelled_us"] == pytest.approx(sum(step["modelled_us"] for step in plan["steps"]))
    assert plan["modelled_us"] < plan["greedy_modelled_us"] < plan["cpu_modelled_us"]
    assert [one["supported"] for one in plan["operations"]] == [True, False, True, False, True]
    assert plan["operations"][1]["refusal"]["actual"] == "TILE"
    assert plan["operations"][4]["reason"] == "supported but not worth it"


def test_the_table_fits_80_columns_and_obeys_no_name(model):
    status, out, _ = nnloop("plan", model, "--devices", "vsi-npu-android,cpu")
    assert status == 0 and max(map(len, out.splitlines())) <= 80 and "\x1b" not in out and "…" not in out
    for words in (
        "refused",
        "supported but not worth it",
        "compute",
        "64.0 KiB",
        "CPU alone",
        "SRAM",
        "one logged run",
    ):
        assert words in " ".join(out.split())


def test_the_page_is_self_contained_and_names_stay_text(model, tmp_path):
    assert nnloop("plan", model, "--html", tmp_path / "plan.html").status == 0
    page = Page((tmp_path / "plan.html").read_text("utf-8"))
    assert "script" not in page.tags and "<b>.tflite" in page.text and "<script>alert(1)" in page.text
    assert ("title", MARKUP) in page.attributes
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))
    assert (page.tags.count("circle"), page.tags.count("path")) == (5, 4)


def test_boards_side_by_side(model):
    boards = nnloop("plan", model, "--boards", "all", "--json").json["boards"]
    assert [board["devices"] for board in boards] == [[name, "cpu"] for name in BUILTIN_PROFILES]
    assert boards[3] == nnloop("plan", model, "--devices", "ethos-u55-128,cpu", "--json").json
    rows = nnloop("plan", model, "--boards", "ethos-u55-128,vsi-npu").out.splitlines()[-2:]
    assert [row.split()[0] for row in rows] == ["ethos-u55-128", "vsi-npu"]


@pytest.mark.parametrize("shape", ["1,512,512,16", "image=1x512x512x16", "0=[1, 512, 512, 16]"])
def test_a_larger_input_no_longer_fits_the_microcontroller(model, shape):
    arguments = ("plan", model, "--devices", "ethos-u55-128,cpu", "--json")
    small, large = nnloop(*arguments).json, nnloop(*arguments, "--shape", shape).json
    assert large["steps"][0]["input_bytes"] == 512 * 512 * 16 and small["fits"] and not large["fits"]
    assert {use["memory"]: use["verdict"] for use in large["memory"]} == {"SRAM": "does not fit", "flash": "fits"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--strict"], "operation 1 (TILE)"),
        (["--shape", "other=1"], "'image'"),
        (["--shape", "1,-2"], "positive sizes"),
        (["--shape", "1,8,8,3"], "operation 0 (CONV_2D)"),
        (["--devices", "ethos-u55"], "did you mean"),
        (["--boards", "all", "--devices", "cpu"], "no --devices"),
    ],
)
def test_failures_name_their_cause(model, arguments, words):
    status, _, err = nnloop("plan", model, *arguments)
    assert status != 0 and words in " ".join(err.split())


def test_a_refusal_saves_what_the_plan_gains_without_it(tmp_path):
    builder = Layers()
    strided = builder.conv(builder.conv(builder.image(128, 16), 32), 32, 5, stride=(4, 4))
    network = builder.build(builder.refused(builder.conv(strided, 2)))
    (tmp_path / "wide.toml").write_text('format = 1\nextends = "vsi-npu"\n')
    (tmp_path / "narrow.toml").write_text(
        'format = 1\nextends = "vsi-npu"\nsupport.more_rules = [{ fact = "stride", max = 2 }]'
    )
    wide, narrow = (
        explain(network, resolve_devices([tmp_path / f"{name}.toml", "cpu"])) for name in ("wide", "narrow")
    )
    assert [(fix.type, fix.refusal.rule, fix.operations) for fix in narrow.fixes] == [
        ("CONV_2D", "stride", (1,)),
        ("CHANNEL_SHUFFLE", "operator", (3,)),
    ]
    assert narrow.fixes[0].saves_us == pytest.approx(narrow.plan.modelled_us - wide.plan.modelled_us)
    assert narrow.fixes[0].saves_us > narrow.fixes[1].saves_us


def test_measured_times_stand_beside_the_modelled_ones(capsys):
    builder = Layers()
    network = builder.build(builder.refused(builder.conv(builder.conv(builder.image(32, 16), 16), 16)))
    report = explain(network, resolve_devices(), measured={(0, 1): 7770.0, (2,): 33.3})
    print_report(report)
    for text in (Page(render_html([report])).text, capsys.readouterr().out):
        assert "Measured" in text and "7.77 ms" in text and "33.3 us" in text


def test_operations_on_variables_cost_nothing_and_are_not_shown_as_refusals(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")
    graph, shape = Graph(), (1, 64, 64, 16)
    handle = graph.apply("VAR_HANDLE", [], graph.tensor("resource"), schema.VarHandleOptionsT("", "total"))
    state = graph.apply("READ_VARIABLE", [handle], Output("int8", UNIT, shape))
    graph.outputs = [graph.apply("ADD", [state, Input(np.zeros(shape, np.int8), UNIT)], Output("int8", UNIT, shape))]
    graph.apply("ASSIGN_VARIABLE", [handle, *graph.outputs], [])
    report = explain(Model.from_tflite(tflite_file(graph)), resolve_devices(), "greedy")
    npu, host = report.plan.steps
    assert (npu.operations, host.operations) == ((2,), (0, 1, 3))
    assert (host.modelled_us, host.input_bytes, host.output_bytes, host.after) == (0, 0, 0, ())
    print_report(report)
    shown = capsys.readouterr().out
    assert "Operations on variables (0-1, 3) take no time" in shown
    assert "refused" not in shown
