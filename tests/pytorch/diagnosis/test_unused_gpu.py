import pytest

TRAIN = """
import torch
def train(device):
    model = torch.nn.Linear(2, 1).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model(torch.ones(2, device=device)).backward()
    optimizer.step()
"""


@pytest.mark.parametrize(
    ("virtual", "question"),
    [
        ("cuda", "torch.cuda.is_available()"),
        ("cuda", "torch.cuda.device_count()"),
        ("cuda", "torch.accelerator.is_available()"),
        ("mps", "torch.backends.mps.is_available()"),
    ],
)
def test_the_note_names_the_step_and_the_question(miscast, write, virtual, question):
    write("train.py", f"{TRAIN}found = {question}\ntrain('cpu')")
    outcome = miscast("run", "--virtual", virtual, "train.py")
    (note,) = outcome.findings
    assert (note["rule"], note["severity"], outcome.status) == ("gpu-unused", "note", 0)
    assert (note["location"]["line"], note["origin"]["line"]) == (6, 7)


@pytest.mark.parametrize(
    "body",
    [
        "torch.cuda.is_available()",
        "torch.manual_seed(0)\ntorch.amp.GradScaler()\ntorch.cuda.get_device_name()\ntrain('cpu')",
        "if torch.cuda.is_available():\n    torch.cuda.manual_seed_all(0)\ntrain('cpu')",
        "torch.cuda.is_available()\ntrain('cpu')\ntrain('cuda')",
        "torch.cuda.is_available()\ntrain('cuda')\ntrain('cpu')",
        "torch.cuda.is_available()\nfeatures = torch.ones(2).cuda().relu().cpu()\ntrain('cpu')",
        "import os\nos.environ['CUDA_VISIBLE_DEVICES'] = ''\ntorch.cuda.is_available()\ntrain('cpu')",
        "import library\ntrain('cpu')",
    ],
)
def test_there_is_no_note(miscast, write, body):
    write("library.py", "import torch\ntorch.cuda.is_available()")
    write("library-1.0.dist-info/RECORD", "library.py,,")
    write("train.py", TRAIN + body)
    outcome = miscast("run", "--virtual", "cuda", "train.py")
    assert (outcome.status, outcome.findings) == (0, [])


@pytest.mark.parametrize(
    ("arguments", "has_note"), [(["--device", "cpu"], False), (["--no-cuda"], False), (["--log", "cpu.txt"], True)]
)
def test_a_program_that_was_asked_for_the_cpu_has_no_note(miscast, write, arguments, has_note):
    write("train.py", f"{TRAIN}torch.cuda.is_available()\ntrain('cpu')")
    outcome = miscast("run", "--virtual", "cuda", "train.py", *arguments)
    assert len(outcome.findings) == has_note and "`.to(device)`" not in outcome.stderr


@pytest.mark.parametrize(("later", "has_note"), [("model.to(device)", False), ("model.to(torch.float64)", True)])
def test_our_stop_may_come_before_the_gpu_is_used(miscast, write, later, has_note):
    program = """
import torch
device, model = "cuda" if torch.cuda.is_available() else "cpu", torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(5): optimizer.step()
"""
    write("train.py", program + later)
    outcome = miscast("run", "--virtual", "cuda", "--max-steps", "2", "train.py")
    assert (outcome.report["outcome"], len(outcome.findings)) == ("stopped", has_note)
