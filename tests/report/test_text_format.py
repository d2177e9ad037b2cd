import io
from dataclasses import replace
from textwrap import dedent

import pytest

from miscast.model.findings import Finding, Fix, Grade, Label, Note, Report
from miscast.model.places import Edit, Span
from miscast.report import json_format, styled, text_format
from miscast.source.edits import span_between

PROGRAM = """
    def encode(tags):
        return torch.tensor(tags)

    def forward(self, indices):
        return self.table(indices).sum()

    forward(model, encode(tags))
"""


def find(path, piece, function=""):
    text = path.read_text(encoding="utf-8")
    start = text.rindex(piece)
    return replace(span_between(text, str(path), start, start + len(piece)), function=function)


def shown(path, location, *labels):
    finding = Finding("rule", "dtype", "error", "message", location, labels=labels)
    return styled.plain(text_format.render_finding(finding, str(path.parent))).splitlines()[2:]


@pytest.fixture
def report(write):
    path = write("train.py", PROGRAM)
    call, made = find(path, "self.table(indices)", "forward"), find(path, "torch.tensor(tags)", "encode")
    end = replace(made, column=made.end_column - 1, end_column=made.end_column - 1)
    finding = Finding(
        "device-mismatch",
        "device",
        "error",
        "`self.table` is on cuda:0, but `indices` is on the CPU",
        call,
        origin=made,
        count=1200,
        labels=(Label(find(path, "self.table"), "on cuda:0"), Label(find(path, "indices"), "on cpu", primary=True)),
        notes=(
            Note("it reached here through this call", find(path, "encode(tags)")),
            Note("`indices` was made on the CPU", made),
        ),
        fixes=(Fix("guess", ()), Fix("make it on the model's device", (Edit(end, ", device=device"),), Grade.KEEPS)),
        stack=(call, find(path, "forward(model, encode(tags))")),
        framework_message="Expected all tensors\nto be on the same device",
        ranks=(0, 1),
    )
    return Report((finding,), device="cuda", virtual=True)


def test_a_whole_finding(report, tmp_path):
    expected = """\
        error[device-mismatch]: `self.table` is on cuda:0, but `indices` is on the CPU
          --> train.py:5:12 in forward
         5 |     return self.table(indices).sum()
           |            ---------- ^^^^^^^ on cpu
           |            on cuda:0
        note: it reached here through this call
          --> train.py:7:16
         7 | forward(model, encode(tags))
           |                ------------
        note: `indices` was made on the CPU
          --> train.py:2:12 in encode
        help: make it on the model's device
         2 -     return torch.tensor(tags)
         2 +     return torch.tensor(tags, device=device)
           = called from train.py:7
           = raised as: Expected all tensors to be on the same device
           = happened 1,200 times, on ranks 0, 1

        1 error, on a virtual GPU.
    """
    assert styled.plain(text_format.render(report, str(tmp_path))) == dedent(expected)


def test_json_has_relative_files_and_the_first_safe_fix(report, tmp_path):
    [finding] = json_format.as_data(report, str(tmp_path))["findings"]
    place = {"file": "train.py", "line": 2, "column": 12, "end_line": 2, "end_column": 30, "function": "encode"}
    assert finding["origin"] == place
    assert (finding["fix"]["safe"], finding["fix"]["edits"][0]["text"]) == (True, ", device=device")


def test_labels_line_up_after_tabs_and_wide_characters(write):
    path = write("a.py", "if 1:\n\tf(名前, b, c)\n")
    labels = [Label(find(path, name), f"is {name}", name == "b") for name in ("名前", "b", "c")]
    assert shown(path, labels[1].span, *labels) == [
        " 2 |     f(名前, b, c)",
        "   |       ----  ^  - is c",
        "   |       |     is b",
        "   |       is 名前",
    ]


def test_a_statement_on_several_lines(write):
    path = write("a.py", "loss(\n    first,\n    second,\n)\n")
    call = Span(str(path), 1, 1, 4, 2)
    assert shown(path, call, Label(find(path, "second"), "int32", primary=True)) == [
        " 1 | loss(",
        " 2 |     first,",
        " 3 |     second,",
        "   |     ^^^^^^ int32",
        " 4 | )",
    ]


def test_a_long_line_is_cut_around_its_label(write):
    path = write("a.py", f"f({'1, ' * 200}culprit, {'2, ' * 200})")
    source, underline = shown(path, find(path, "culprit"))
    assert len(source) < 80
    assert source.index("culprit") == underline.index("^^^^^^^")


def test_a_missing_source_file_leaves_the_headline_and_the_place(tmp_path):
    path = tmp_path / "gone.py"
    assert shown(path, Span(str(path), 3, 1, 3, 5)) == []


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "no_color", "coloured"), [(Terminal, "", True), (Terminal, "1", False), (io.StringIO, "", False)]
)
def test_colour_and_inert_text(monkeypatch, stream, no_color, coloured):
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    finding = Finding("rule", "dtype", "error", "[red]x[/red] :smile: \x1b[2J\r", None)
    output = stream()
    styled.write(text_format.render_finding(finding, "/"), output)
    assert "[red]x[/red] :smile: \\x1b[2J\\r" in output.getvalue()
    assert ("\x1b" in output.getvalue()) == coloured
