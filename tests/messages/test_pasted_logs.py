import gzip
import io
import json
import random
import textwrap
import tracemalloc
from itertools import chain

import pytest
from support.commands import python

from miscast.messages.logs import MAX_DISTINCT, read_log

MESSAGE = (
    "RuntimeError: Expected object of type torch.cuda.LongTensor but found type torch.LongTensor "
    "for argument #3 'index'"
)
TRACEBACK = f"""\
Traceback (most recent call last):
  File "/project/train.py", line 40, in <module>
    main()
  File "/project/model.py", line 19, in forward
    return self.table(indices)
           ^^^^^^^^^^^^^^^^^^^
  File "/venv/lib/python3.11/site-packages/torch/nn/functional.py", line 2551, in embedding
    return torch.embedding(weight, input)
{MESSAGE}
"""
PROGRESS = "epoch 1 step 20 loss 0.25 on cuda:0 in float16, expected to finish at noon\n"


def read(content):
    return read_log(io.BytesIO(content if isinstance(content, bytes) else content.encode()))


def prefixed(prefix):
    return textwrap.indent(TRACEBACK, prefix)


def summary(error):
    reading, frame = error.reading, error.frames[0]
    return reading.kind, reading.got, reading.wanted, reading.got_name, frame.file, frame.line


CURLY = TRACEBACK.replace("'index'", "\u2018index\u2019").replace('File "', "File \u201c").replace('",', "\u201d,")
FORMS = {
    "plain": TRACEBACK,
    "crlf": TRACEBACK.replace("\n", "\r\n"),
    "cr": TRACEBACK.replace("\n", "\r"),
    **{name: TRACEBACK.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "curly quotes": CURLY,
    "windows-1252": CURLY.encode("cp1252"),
    "no-break spaces": TRACEBACK.replace(" ", "\xa0"),
    "html": TRACEBACK.replace('"', "&quot;").replace("'", "&#39;"),
    "colour": TRACEBACK.replace("RuntimeError", "\x1b[1;31mRuntimeError\x1b[0m").replace("19", "\x1b[35m19\x1b[0m"),
    "tput": PROGRESS * 50 + TRACEBACK.replace("RuntimeError", "\x1b[31mRuntimeError\x1b(B\x1b[m"),
    "tput under screen": "\x1b[1mx\x1b[m\x0f\n" * 50 + TRACEBACK.replace("RuntimeError", "RuntimeError\x1b[m\x0f"),
    "tput spelled out": PROGRESS * 50 + TRACEBACK.replace("RuntimeError", "^[[31mRuntimeError^[(B^[[m"),
    "links": TRACEBACK.replace("/project/model.py", "\x1b]8;;file:///a\x1b\\/project/model.py\x1b]8;;\x1b\\"),
    "utf-16 appended": PROGRESS.encode() * 2000 + TRACEBACK.encode("utf-16"),
    "utf-16 cut short": (TRACEBACK + PROGRESS).encode("utf-16")[:-1],
    "a stray byte": "\u2588\u258f\r".encode() * 50 + b"\xe2\x96\n" + TRACEBACK.encode(),
    "colour without escapes": TRACEBACK.replace("RuntimeError", "[0;31mRuntimeError[0m"),
    "torchrun": prefixed("[rank3]: "),
    "srun": prefixed(" 3: "),
    "mpirun": prefixed("[1,3]<stderr>:"),
    "ray": prefixed("(Worker pid=812, ip=10.0.0.1) "),
    "iso time": prefixed("2025-01-02T03:04:05.6789012Z "),
    "time, level and rank": prefixed("[2025-01-02 03:04:05,678] [ERROR] [rank0]: "),
    "glog": prefixed("E0102 03:04:05.678000 140 api.py:826] "),
    "kaggle": prefixed("12.5s 31 "),
    "quoted": prefixed("> "),
    "fenced": f"Why does this fail?\n```python\n{TRACEBACK}```\nThanks",
    "unindented": "\n".join(line.strip() for line in TRACEBACK.splitlines()),
    "one line": " ".join(TRACEBACK.split()),
    "json": json.dumps({"level": "error", "exception": TRACEBACK}),
    "word wrapped": TRACEBACK.replace(MESSAGE, textwrap.fill(MESSAGE, 45)),
    "terminal wrapped": TRACEBACK.replace(MESSAGE, f"{MESSAGE[:80]}\n{MESSAGE[80:]}"),
    "after a progress bar": " 10%|#  | 1/10\r" * 9000 + TRACEBACK,
    "inside a long log": PROGRESS * 5000 + TRACEBACK + PROGRESS * 5000,
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_traceback(form):
    (error,) = read(FORMS[form]).mismatches
    assert summary(error) == ("device", "cpu", "cuda", "index", "/project/model.py", 19)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "noise", ["", "\x1b[31m\x1b(B\x1b[mx\n" * 300, "\u20ac" * 30000 + "\n"], ids=["no", "colour", "wide"]
)
def test_accents_survive(encoding, noise):
    for shift in range(3):  # the first block may end inside a character
        (error,) = read((" " * shift + noise + TRACEBACK.replace("project", "jos\xe9")).encode(encoding)).mismatches
        assert error.frames[0].file == "/jos\xe9/model.py"


def test_a_traceback_may_straddle_two_blocks():
    for padding in range(2**17 - len(TRACEBACK), 2**17, 23):
        (error,) = read((PROGRESS * 2000)[: padding - 1] + "\n" + TRACEBACK).mismatches
        assert (error.frames[0].line, len(error.frames), error.count) == (19, 2, 1)


NOTEBOOK = """\
---------------------------------------------------------------------------
RuntimeError                              Traceback (most recent call last)
{}
      6 try:
----> 7     y = model(x)
      8 except ValueError: pass

{}
    113     \"\"\"ValueError: if the dtypes are not the same
--> 114         return F.linear(input, self.weight, self.bias)

RuntimeError: expected scalar type Float but found Half
"""
LINEAR = "/usr/local/lib/python3.10/dist-packages/torch/nn/modules/linear.py"


@pytest.mark.parametrize(
    ("cell", "library", "file"),
    [
        ("Cell In[3], line 7", f"File {LINEAR}:114, in Linear.forward(self, input)", "In[3]"),
        ("Input In [3], in <cell line: 7>()", f"File {LINEAR}:114, in Linear.forward(self, input)", "In [3]"),
        ("<ipython-input-8-4aae> in <module>()", f"{LINEAR} in forward(self, input)", "<ipython-input-8-4aae>"),
        (
            "[<ipython-input-8-4aae>](https://localhost:8080/#) in <cell line: 7>()",
            f"2 frames\n[{LINEAR}](https://localhost:8080/#) in forward(self, input)",
            "<ipython-input-8-4aae>",
        ),
        (r"D:\my work\a.py in step(x)", r"~\anaconda3\lib\site-packages\torch\a.py in f(x)", r"D:\my work\a.py"),
    ],
)
def test_notebook_tracebacks(cell, library, file):
    (error,) = read(NOTEBOOK.format(cell, library)).mismatches
    assert [(frame.file, frame.line, frame.source) for frame in error.frames] == [(file, 7, "y = model(x)")]
    assert (error.reading.got, error.reading.wanted) == ("float16", "float32")


def test_pytest_output():
    text = f"tests/test_a.py:12: in test_step\n    model(x)\n{LINEAR}:114: in forward\n    linear(x)\nE   {MESSAGE}\n"
    (error,) = read(text).mismatches
    assert summary(error)[-2:] == ("tests/test_a.py", 12)


def test_autograph_points_past_the_generated_file():
    (error,) = read(
        'Traceback (most recent call last):\n  File "a.py", line 19, in <module>\n    run()\n'
        '  File "/tmp/__autograph_generated_file1.py", line 24, in body\n    total += x\n'
        'TypeError: in user code:\n\n    File "a.py", line 13, in run  *\n        total += x\n\n'
        "    TypeError: Input 'y' of 'AddV2' Op has type float32 that does not match type int32 of argument 'x'.\n"
    ).mismatches
    assert [frame.line for frame in error.frames] == [13, 19]


def test_a_chained_error_is_one_fault():
    cause = f'Traceback (most recent call last):\n  File "{LINEAR}", line 1, in f\n    g()\n{MESSAGE}\n'
    chain_line = "\nThe above exception was the direct cause of the following exception:\n\n"
    (error,) = read(cause + chain_line + TRACEBACK + chain_line + TRACEBACK).mismatches
    assert (error.count, error.frames[0].line) == (1, 19)


def test_interleaved_ranks_are_one_fault():
    ranks = [prefixed(f"[rank{rank}]: ").splitlines(keepends=True) for rank in (2, 0, 1)]
    (error,) = read("".join(chain.from_iterable(zip(*ranks, strict=True)))).mismatches
    assert (error.count, error.ranks, [frame.line for frame in error.frames]) == (3, (0, 1, 2), [19, 40])


def test_the_rest_of_the_log_is_not_part_of_a_message():
    log = read("FileNotFoundError: [Errno 2] No such file or directory: 'weights.pt'\n" + PROGRESS)
    assert (log.mismatches, [error.exception for error in log.others]) == ((), ["FileNotFoundError"])


def test_distinct_errors_are_capped():
    log = read("".join(TRACEBACK.replace("line 19", f"line {number + 1}") for number in range(MAX_DISTINCT + 7)))
    assert (len(log.mismatches), log.left_out) == (MAX_DISTINCT, 7)


@pytest.mark.parametrize("filler", [PROGRESS, "x"], ids=["lines", "one line"])
def test_memory_does_not_grow_with_the_log(filler):
    stream = io.BytesIO((filler * (2**24 // len(filler)) + TRACEBACK).encode())
    tracemalloc.start()
    try:
        assert len(read_log(stream).mismatches) == 1
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()


def test_shuffled_fragments_give_frames_that_were_printed():
    chance, words = random.Random(0), (TRACEBACK + NOTEBOOK.format("Cell In[3], line 7", LINEAR)).split(" ")
    numbers = set()
    for _ in range(300):
        starts = [chance.randrange(len(words)) for _ in range(8)]
        log = read(" ".join(word for start in starts for word in words[start : start + 25]) + ".")
        numbers |= {frame.line for error in log.mismatches for frame in error.frames}
    assert 19 in numbers and 0 not in numbers


def test_the_command_quotes_the_traceback_and_not_a_local_file(bare_miscast, write):
    write("model.py", "another file\n" * 30)
    outcome = bare_miscast("explain", stdin=TRACEBACK.replace("/project/", ""))
    assert outcome.status == 0
    assert outcome.stdout.splitlines()[:3] == [
        "error[device-mismatch]: `index` is on the CPU, but it meets one that is on cuda",
        "  --> model.py:19 in forward",
        "19 | return self.table(indices)",
    ]
    assert "inferred from the message alone" in outcome.stdout


def test_another_error_is_not_a_mismatch(bare_miscast, tmp_path):
    outcome = bare_miscast("explain", "--report", "r.json", "-", stdin="KeyError: 'labels'")
    assert (outcome.status, outcome.stdout) == (0, "not a mismatch: KeyError: '...'\n")
    assert json.loads((tmp_path / "r.json").read_text())["findings"] == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file or directory"),
        (b" \n", "it is empty"),
        (bytes(range(256)), "it is not text"),
        (gzip.compress(TRACEBACK.encode())[:-20], "its compressed data is truncated or damaged"),
    ],
    ids=["missing", "empty", "binary", "truncated"],
)
def test_unreadable_input(bare_miscast, tmp_path, content, cause):
    if content:
        (tmp_path / "log").write_bytes(content)
    outcome = bare_miscast("explain", "log")
    assert (outcome.status, outcome.stderr) == (2, f"miscast: error: cannot read 'log': {cause}\n")


def test_a_gzipped_log_is_read_with_no_framework(tmp_path):
    (tmp_path / "log.gz").write_bytes(gzip.compress(TRACEBACK.encode()))
    outcome = python("-X", "importtime", "-m", "miscast", "explain", "--format", "json", "log.gz", cwd=tmp_path)
    (finding,) = json.loads(outcome.stdout)["findings"]
    assert (finding["location"]["file"], finding["location"]["line"]) == ("/project/model.py", 19)
    assert not {"tensorflow", "numpy", "torch", "rich"} & set(outcome.stderr.split())


def test_graph_execution_error_states_its_cause_after_the_frames():
    (error,) = read(
        'Traceback (most recent call last):\n  File "a.py", line 30, in <module>\n    model.fit(x)\n'
        "tensorflow.python.framework.errors_impl.UnimplementedError: Graph execution error:\n\n"
        "Detected at node sequential/Cast defined at (most recent call last):\n"
        '  File "a.py", line 30, in <module>\n\n  File "a.py", line 12, in call\n\n'
        f'  File "{LINEAR}", line 5, in cast\n\n'
        "Cast string to float is not supported\n\t [[{{node sequential/Cast}}]] [Op:__inference_train_9]\n"
    ).mismatches
    assert (error.reading.got, error.reading.wanted, error.frames[0].line) == ("string", "float32", 12)


def test_rich_tracebacks():
    from rich.console import Console

    console = Console(file=io.StringIO(), width=200)
    try:
        raise RuntimeError("Found dtype Long but expected Float")
    except RuntimeError as raised:
        line = raised.__traceback__.tb_lineno
        console.print_exception(width=200)
    (error,) = read(console.file.getvalue()).mismatches
    assert (error.frames[0].file, error.frames[0].line, error.reading.got) == (__file__, line, "int64")
