"""Notebooks as people write them in Colab."""

import shutil

import pytest
from support.notebooks import code, colab, document

no_driver = pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="the real tool answers")


@pytest.fixture
def run(bare_miscast, tmp_path):
    def run(*cells, command=("run",), miscast=bare_miscast, **variables):
        (tmp_path / "book.ipynb").write_bytes(colab(document(*map(code, cells))))
        return miscast(*command, "book.ipynb", env={"IPYTHONDIR": str(tmp_path / "ipython"), **variables})

    return run


def unchecked(outcome):
    return [each["message"] for each in outcome.report["unchecked"]]


def test_titles_forms_and_colabs_magics(run, tmp_path):
    outcome = run(
        '#@title Setup { display-mode: "form" }\n#@markdown Run it once\n%%capture\nprint("hidden")',
        'rate = 0.5  #@param {type:"slider", min:0, max:1}\n%tensorflow_version 2.x\n%load_ext google.colab.data_table',
        "# a helper\n%%writefile helper.py\n# kept\nVALUE = 3",
        "#@title Install\n%%capture\npip install absent",
        "%%shell\npip install \\\n  absent\n# pip install nothing\necho made > made.txt",
        "import helper\nprint(rate, helper.VALUE, open('made.txt').read())",
    )
    assert (outcome.status, outcome.stdout) == (0, "Writing helper.py\n0.5 3 made\n\n"), outcome.stderr
    assert (tmp_path / "helper.py").read_text() == "# kept\nVALUE = 3\n"
    assert outcome.stderr.count("which changes packages") == 2


@pytest.mark.parametrize("first", ["pass", "from IPython.display import display"])
def test_a_display_can_be_updated(run, first):
    outcome = run(first, "handle = display('a', display_id=True)", "handle.update('b')\nprint(display())")
    assert (outcome.status, outcome.stdout) == (0, "'a'\n'b'\nNone\n")


def test_ipython_knows_of_the_shell(run):
    outcome = run(
        "from IPython import get_ipython\nget_ipython().run_line_magic('env', 'A=1')", "print(get_ipython().ev('2'))"
    )
    assert (outcome.status, outcome.stdout) == (0, "env: A=1\n2\n")


def test_results_of_earlier_cells_have_names(run):
    cells = ["1 + 1", "", "%%time\n'é' * 2", "4;  # no result", "None", "!true", "print(_, __, _1, Out)"]
    outcome = run(*cells, "for _ in [7]: pass", "8", "print(_)")
    assert (outcome.status, outcome.stdout) == (0, "éé 2 2 {1: 2, 2: 'éé'}\n7\n")


def test_a_task_is_awaited_in_a_later_cell(run):
    outcome = run(
        "import asyncio\nasync def twice(n):\n    return 2 * n\nprint(asyncio.run(twice(1)))",
        "first = asyncio.get_event_loop().create_task(twice(2))",
        "second = asyncio.ensure_future(twice(3))",
        "third = asyncio.create_task(twice(4))",
        "print(await asyncio.gather(first, second, third))",
    )
    assert (outcome.status, outcome.stdout) == (0, "2\n[4, 6, 8]\n"), outcome.stderr


def test_what_is_harmless_in_google_colab_is_done(run):
    outcome = run(
        """
        import os, google.colab, google.colab.output as shown
        from google.colab import drive, files, runtime, userdata as secrets
        from google.colab.patches import cv2_imshow
        drive.mount("absent", force_remount=True)
        with shown.use_tags("log"):
            cv2_imshow([])
        files.download("book.ipynb")
        google.colab.output.clear()
        try:
            secrets.get("ABSENT")
        except secrets.SecretNotFoundError:
            print(secrets.get("TOKEN"), os.path.exists("absent"))
        runtime.unassign()
        """,
        TOKEN="abc",
    )
    assert (outcome.status, outcome.stdout, unchecked(outcome)) == (0, "abc False\n", []), outcome.stderr


def test_a_notebook_that_asks_hears_that_it_is_not_in_colab(run):
    outcome = run(
        "from google.colab import files",
        """
        import sys
        try:
            import google.colab
        except ImportError:
            print("google.colab" in sys.modules, "google.colab" in str(get_ipython()))
        """,
    )
    assert (outcome.status, outcome.stdout) == (0, "False False\n")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("from google.colab import files\nfiles.upload()", "`google.colab.files.upload` works only in Colab"),
        ("from google.colab import userdata\nuserdata.get('ABSENT')", "set an environment variable"),
        ("from google.colab import drive\ndrive.mount('drive')\nopen('drive/MyDrive/a.csv')", "Google Drive"),
        ("!pip install absent\nimport absent", "`absent` is not installed, and the install in cell 1 was skipped"),
        ("open('helper.py', 'w').write('import google.colab')\nimport helper", "`google.colab` works only in Colab"),
    ],
)
def test_what_cannot_work_here_is_unchecked(run, source, reason):
    outcome = run(source, "print('later')")
    (message,) = unchecked(outcome)
    assert reason in message and "Traceback" not in outcome.stderr
    assert (outcome.report["outcome"], outcome.findings, outcome.stdout) == ("stopped", [], "")


@pytest.mark.parametrize(
    "source",
    [
        "import absent",
        "open('absent')",
        "from google.colab import files\nfiles.download('absent')",
        "!pip install absent\ntry:\n    import absent\nexcept ImportError:\n    1 / 0",
        "from google.colab import drive\ndrive.mount('drive')\n1 / 0",
    ],
)
def test_the_notebooks_own_errors_are_not_excused(run, source):
    outcome = run(source)
    assert (outcome.status, outcome.report["outcome"], unchecked(outcome)) == (1, "failed", [])


@no_driver
def test_nvidia_smi_tells_of_the_gpu_that_pytorch_is_offered(run, miscast):
    outcome = run(
        "info = !nvidia-smi\ninfo = '\\n'.join(info)\nprint('failed' in info, 'virtual GPU' in info)",
        "def count(word):\n    lines = !nvidia-smi -L 2>&1 | grep -c {word}\n    return lines\nprint(count('GPU'))",
        "%%bash\nnvidia-smi --query-gpu=name,memory.total,compute_cap --format=csv,noheader,nounits | head -1",
        "import torch\ngpu = torch.cuda.get_device_properties(0)",
        "print(f'{gpu.name}, {gpu.total_memory >> 20}, {gpu.major}.{gpu.minor}')",
        command=("run", "--gpus", "2"),
        miscast=miscast,
    )
    assert outcome.stdout.splitlines() == ["False True", "['2']", *["Virtual GPU, 81920, 8.0"] * 2], outcome.stderr


@no_driver
def test_nvidia_smi_tells_of_no_gpu_when_none_is_offered(run):
    outcome = run("!nvidia-smi", command=("run", "--virtual", "off"))
    assert "not found" in outcome.stdout and "Virtual" not in outcome.stdout


def test_a_fault_in_a_colab_notebook_is_fixed(run, miscast, tmp_path):
    cells = [
        "#@title Setup\n%%capture\nfrom google.colab import drive\nimport torch\ndrive.mount('drive')\ndevice = 'cuda'",
        "!nvidia-smi",
        "#@title Data\n%%time\nx = torch.ones(2)  #@param",
        "torch.nn.Linear(2, 2).to(device)(x)",
        "print(_.shape)",
    ]
    outcome = run(*cells, command=("fix", "--write"), miscast=miscast)
    cells[2] = cells[2].replace("ones(2)", "ones(2, device=device)")
    assert (tmp_path / "book.ipynb").read_bytes() == colab(document(*cells)), outcome.stderr


def test_a_widgets_bar_is_drawn_as_text(run):
    outcome = run("from tqdm.notebook import tqdm, trange", "print(sum(tqdm(range(3), ncols='90%')), *trange(2))")
    assert (outcome.status, outcome.stdout) == (0, "3 0 1\n") and "3/3" in outcome.stderr


@pytest.mark.parametrize(("last", "gaps"), [("print()", ["cell 1 exited, so the cells after it never ran"]), ("", [])])
def test_an_exit_leaves_the_later_cells_unchecked(run, last, gaps):
    assert unchecked(run("import sys; sys.exit()", last)) == gaps
