import json
import re
from dataclasses import replace
from importlib.resources import files
from urllib.parse import unquote

import jsonschema
import numpy as np
import pytest

from miscast.model.findings import Finding, Fix, InternalError, Label, Note, Report, Unchecked
from miscast.model.places import Edit, Span
from miscast.report import formats

PROGRAM = """
    import torch
    model = torch.nn.Linear(2, 1).to("cuda")
    größe = "😀"; batch = torch.ones(1, 2)
    print(model(batch).shape)
"""


@pytest.fixture(autouse=True)
def outside_actions(monkeypatch):
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)


@pytest.fixture
def report(write):
    span = Span(str(write("sub/a,b: 1%.py", "value = 100 % 7\nmore = 1\n")), 1, 9, 1, 12, "step")
    finding = Finding(
        "dtype-mismatch",
        "dtype",
        "error",
        "`layers[0](x)` is {0} 5%0A\n::error::forged",
        span,
        origin=replace(span, end_line=2),
        labels=(Label(span, "here", primary=True),),
        notes=(Note("a note", span),),
        fixes=(Fix("change it", (Edit(span, "7"),)),),
        stack=(span,),
    )
    lines = Finding("float64-on-gpu", "dtype", "note", "over two lines", finding.origin)
    nowhere = Finding("device-mismatch", "device", "warning", "nowhere", None)
    return Report(
        (finding, lines, nowhere),
        (Unchecked("a kernel", span),),
        (InternalError("KeyError: 1", "Traceback\nKeyError: 1"),),
        outcome="failed",
        ending=("The program exited with status 2.",),
    )


def validate(data):
    """Against the published schema, closed so that it must describe every field that is written."""

    def closed(schema):
        return {"additionalProperties": False, **schema} if "properties" in schema else schema

    schema = json.loads(files("miscast.report").joinpath("report.schema.json").read_text(), object_hook=closed)
    jsonschema.validate(data, schema)


def test_reports_follow_the_schema(report, miscast, write, tmp_path):
    data = json.loads(formats.render("json", report, str(tmp_path)))
    validate(data)
    validate(miscast("run", write("train.py", PROGRAM)).report)
    np.save(tmp_path / "rows.npy", np.ones(3))
    validate(json.loads(miscast("inspect", "--format", "json", "rows.npy").stdout))
    data["findings"][0]["severity"] = "fatal"
    with pytest.raises(jsonschema.ValidationError):
        validate(data)


def test_annotations_keep_text_as_text(report, tmp_path):
    first, second, third, *rest = formats.render("github", report, str(tmp_path)).splitlines()
    file = "file=sub/a%2Cb%3A 1%25.py"
    assert first.startswith(
        f"::error title=miscast (dtype-mismatch),{file},line=1,endLine=1,col=9,endColumn=12"
        "::`layers[0](x)` is {0} 5%250A\\n::error::forged%0A"
    )
    assert "value = 100 %25 7%0A" in first
    assert second.startswith(f"::notice title=miscast (float64-on-gpu),{file},line=1,endLine=2::over two lines")
    assert third == "::warning title=miscast (device-mismatch)::nowhere"
    assert [line.partition(" ")[0] for line in rest] == ["::warning", "::error", "::error", "1"]


@pytest.mark.parametrize(("name", "path"), [("github", "file=sub/a"), ("sarif", '"uri": "sub/a')])
def test_paths_start_at_the_checkout(report, tmp_path, monkeypatch, name, path):
    assert path not in formats.render(name, report, str(tmp_path / "sub"))
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    assert path in formats.render(name, report, str(tmp_path / "sub"))


def test_a_checkout_in_a_folder_of_the_workspace_is_the_root_and_a_submodule_is_not(report, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path.parent))
    (tmp_path / ".git").mkdir()
    (tmp_path / "sub" / ".git").touch()
    assert ",file=sub/a" in formats.render("github", report, str(tmp_path / "sub"))


def test_what_does_not_fit_an_annotation_goes_to_the_log_as_text(tmp_path):
    traceback = "\n".join(["😀" * 99] * 30 + ["::error::forged ##[error]forged", "the end"])
    report = Report(internal_errors=(InternalError("KeyError: 1", traceback),))
    command, *rest, _ = formats.render("github", report, str(tmp_path)).splitlines()
    message = unquote(command.split("::", 2)[2])
    assert message.startswith("KeyError: 1\n") and len(message.encode("utf-16-le")) <= 2 * 4096
    assert (message + "".join(rest)).count("😀") == 99 * 30
    assert rest[-2:] == ["| ::error::forged ## [error]forged", "| the end"]


def test_sarif_keeps_text_as_text_and_locates_every_result(report, tmp_path):
    (run,) = json.loads(formats.render("sarif", report, str(tmp_path)))["runs"]
    results = run["results"]
    assert results[0]["message"]["text"].startswith("`layers\\[0\\](x)` is {{0}}")
    places = [result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] for result in results]
    assert places == ["sub/a%2Cb%3A%201%25.py"] * 2 + ["."]
    assert [result["level"] for result in results] == ["error", "note", "warning"]
    assert all(run["tool"]["driver"]["rules"][each["ruleIndex"]]["id"] == each["ruleId"] for each in results)
    (invocation,) = run["invocations"]
    assert (invocation["executionSuccessful"], len(invocation["toolExecutionNotifications"])) == (False, 3)


def test_a_sarif_fix_mends_the_program(miscast, write, tmp_path):
    write("my train.py", PROGRAM)
    assert miscast("run", "--format", "sarif", "--output", "out.sarif", "my train.py").status == 1
    (result,) = json.loads((tmp_path / "out.sarif").read_text())["runs"][0]["results"]
    assert result["relatedLocations"][0]["physicalLocation"]["region"]["startLine"] == 3
    (change,) = result["fixes"][0]["artifactChanges"]
    (replacement,) = change["replacements"]
    region, path = replacement["deletedRegion"], tmp_path / unquote(change["artifactLocation"]["uri"])
    lines = path.read_text("utf-8").splitlines()
    line, text = lines[region["startLine"] - 1], replacement["insertedContent"]["text"]
    lines[region["startLine"] - 1] = line[: region["startColumn"] - 1] + text + line[region["endColumn"] - 1 :]
    path.write_text("\n".join(lines), "utf-8")
    assert miscast("run", "my train.py").status == 0


def test_a_place_in_a_notebook_names_no_line_of_the_file(miscast, write):
    sources = ["import torch\nx = torch.ones(2)\nx.cuda()  # miscast: ignore[discarded-conversion]", "x.cuda() + x"]
    cells = [{"cell_type": "code", "metadata": {}, "outputs": [], "source": source} for source in sources]
    write("book.ipynb", json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}))
    outcome = miscast("run", "--format", "sarif", "book.ipynb")
    validate(outcome.report)
    (result,) = json.loads(outcome.stderr)["runs"][0]["results"]
    (location,) = result["locations"]
    assert (location["properties"], "region" in location["physicalLocation"]) == ({"cell": 2, "line": 1}, False)
    assert ",file=book.ipynb::" in miscast("run", "--format", "github", "book.ipynb").stderr


def test_every_format_tells_what_was_not_reached_and_what_became_of_the_files(tmp_path):
    span, start = Span(str(tmp_path / "a.py"), 4, 5, 6, 9, "evaluate"), str(tmp_path)
    report = Report(outcome="stopped", unreached=(span,), discarded_files=(str(tmp_path / "last.pt"),))
    github = formats.render("github", report, start)
    assert (
        "::notice title=miscast (not reached),file=a.py,line=4,endLine=6::not reached: `evaluate` (a.py:4-6)" in github
    )
    assert "thrown away (--keep-outputs FOLDER keeps it): last.pt" in github
    assert "is kept in /out" in formats.render("github", replace(report, kept_in="/out"), start)
    (invocation,) = json.loads(formats.render("sarif", report, start))["runs"][0]["invocations"]
    (notification,) = invocation["toolExecutionNotifications"]
    assert (
        invocation["executionSuccessful"]
        and notification["locations"][0]["physicalLocation"]["region"]["startLine"] == 4
    )
    data = json.loads(formats.render("json", report, start))
    assert (data["discarded_files"], data["kept_in"], data["restored_files"]) == (["last.pt"], None, [])


def test_sarif_links_to_the_origin_and_leads_from_it_to_the_operation(miscast, write):
    lines = [
        "import torch",
        "def step(batch):",
        "    return batch + torch.ones(2).cuda()",
        "x = torch.ones(2)",
        "step(x)",
    ]
    write("a[1].py", "\n".join(lines))
    (result,) = json.loads(miscast("run", "--format", "sarif", "a[1].py").stderr)["runs"][0]["results"]
    (number,) = re.findall(r"\[a\\\[1\\\]\.py:4\]\((\d+)\)", result["message"]["text"])
    (linked,) = (each for each in result["relatedLocations"] if each["id"] == int(number))
    steps = [each["location"] for each in result["codeFlows"][0]["threadFlows"][0]["locations"]]
    assert [each["physicalLocation"]["region"]["startLine"] for each in [linked, *steps]] == [4, 4, 5, 3]
