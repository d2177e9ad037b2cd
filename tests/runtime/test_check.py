"""`miscast check`: its limits, its cards, and its verdict."""

import pickle
from textwrap import dedent

import pytest

from miscast.cli.options import parse
from miscast.model.cards import CARDS
from miscast.model.findings import Finding
from miscast.model.memory import GpuMemory, Parts
from miscast.model.progress import Progress
from miscast.model.settings import Settings
from miscast.model.sizes import GIB, MIB, parse_size, size_text
from miscast.report import styled, text_format
from miscast.runtime.program import UsageError
from miscast.runtime.records import snapshots
from miscast.runtime.records.events import Cut, Entry, Framework, Seen
from miscast.runtime.records.journal import Journal, read_entries
from miscast.runtime.session.verdict import conclude

SETUP = """
import torch
from torch.utils.data import DataLoader
model = torch.nn.Linear(2, 1).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
loader = DataLoader(torch.ones(100, 2))
"""
ACCUMULATES = """
    for epoch in range(9):
        for count, batch in enumerate(loader, 1):
            model(batch.cuda()).sum().backward()
            if count % 5 == 0:
                optimizer.step()
        print(count, sum(1 for _ in loader))
    """


def settings_of(*flags):
    return parse([*flags, "train.py"]).settings


@pytest.fixture(autouse=True)
def in_an_empty_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_flags_and_settings_override_each_part_of_check(write):
    def parts(settings):
        return settings.dry, settings.keep_going, settings.max_steps, settings.max_batches

    assert parts(settings_of("check")) == (True, True, 3, 3)
    assert parts(settings_of("check", "--no-dry", "--no-keep-going", "--max-steps", "7")) == (False, False, 7, 3)
    assert parts(settings_of("check", "--pdb")) == (True, False, 3, 3)
    write("pyproject.toml", '[tool.miscast]\nmax-batches = 5\ndry = false\ncard = "t4"\nmemory = "12GiB"')
    assert parts(settings_of("check")) == (False, True, 3, 5)
    assert (settings_of("run").card.capability, settings_of("run").card.usable) == ((7, 5), 12 * GIB)
    assert settings_of("run", "--card", "H100").card == CARDS["h100"]
    assert not settings_of("run", "--virtual", "off").counts_memory


def test_a_dry_run_is_a_trial_and_a_card_makes_none():
    assert parse(["run", "--dry", "train.py"]).is_trial and not parse(["run", "--card", "t4", "train.py"]).is_trial


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--card a1000", "unknown card 'a1000' .choose from t4, v100, .*h200.*--memory"),
        ("--memory 12", "such as 12GiB"),
        ("--memory lots", "such as 12GiB"),
        ("--memory 0GiB", "from 2MiB"),
        ("--card t4 --virtual mps", "cannot be used with --virtual mps"),
        ("--dry --no-track", "hooks nothing"),
    ],
)
def test_bad_input_says_what_to_write(flags, complaint):
    with pytest.raises(UsageError, match=complaint):
        settings_of("run", *flags.split())


def test_sizes_are_read_and_written():
    assert list(map(parse_size, ["12GiB", "12 gb", "1.5G", "500MiB"])) == [12 * GIB, 12 * GIB, 1.5 * GIB, 500 * MIB]
    assert list(map(size_text, [0, 1536 * 1024, 700 * MIB, GIB - 1])) == ["0 B", "1.5 MiB", "700 MiB", "1.0 GiB"]


@pytest.mark.parametrize(
    ("flags", "answer"),
    [
        ("", "Virtual GPU (8, 0) True 80.0"),
        ("--card t4", "Tesla T4 (7, 5) False 14.6"),
        ("--card l4 --memory 6GiB", "NVIDIA L4 (8, 9) True 6.0"),
    ],
)
def test_torch_cuda_follows_the_card(miscast, write, flags, answer):
    write(
        "a.py",
        """
        from torch import cuda
        print(cuda.get_device_name(), cuda.get_device_capability(), cuda.is_bf16_supported(False), end=" ")
        print(round(cuda.get_device_properties(0).total_memory / 2**30, 1))
        """,
    )
    assert miscast("run", "--virtual", "cuda", *flags.split(), "a.py").stdout.strip() == answer


@pytest.mark.parametrize(("command", "printed"), [("check", "10 3"), ("run --max-batches 3", "3 3")])
def test_only_a_pass_that_trains_lasts_until_its_second_step(miscast, write, command, printed):
    write("train.py", SETUP + dedent(ACCUMULATES))
    outcome = miscast(*command.split(), "train.py")
    assert set(outcome.stdout.splitlines()) == {printed}
    assert (outcome.status, outcome.report["steps"]) == (0, 3 if command == "check" else 0)


def test_a_trainer_that_plans_by_the_length_gets_batches_for_two_steps(miscast, write):
    write("transformers/__init__.py", "")
    write(
        "transformers/trainer.py",
        """
        class Trainer:
            class args:
                gradient_accumulation_steps = 8
            def train(self, loader):
                print(len(loader), len(list(loader)), *self.evaluate(loader))
            def evaluate(self, loader):
                return len(loader), len(list(loader))
        """,
    )
    write("train.py", SETUP + "from transformers.trainer import Trainer\nTrainer().train(loader)")
    assert miscast("check", "train.py").stdout.split() == ["9", "9", "3", "3"]


@pytest.mark.parametrize(
    ("method", "ranks", "batches"),
    [("get_batch_samples", "2", "3"), ("of_an_old_release", "2", "9"), ("of_an_old_release", "1", "3")],
)
def test_a_trainer_with_several_epochs_steps_in_short_passes(miscast, write, method, ranks, batches):
    write("transformers/__init__.py", "")
    write(
        "transformers/trainer.py",
        """
        class Trainer:
            class args:
                gradient_accumulation_steps, num_train_epochs, world_size = 8, 3, RANKS
            def train(self, model, loader):
                print(len(loader), len([model(batch.cuda()).sum().backward() for batch in loader]))
            METHOD = train
        """.replace("METHOD", method).replace("RANKS", ranks),
    )
    write("train.py", SETUP + "from transformers.trainer import Trainer\nTrainer().train(model, loader)")
    assert miscast("check", "train.py").stdout.split() == [batches, "3" if batches == "3" else "100"]


def test_a_long_step_is_run_once_and_the_next_is_only_begun(miscast, write):
    lowered = "from miscast.frameworks.pytorch.intercept import long_steps\nlong_steps.FEWEST_OPERATORS = 10"
    program = lowered + SETUP.replace("SGD", "Adam") + dedent(ACCUMULATES)
    write("train.py", program)
    short, whole = miscast("check", "train.py"), miscast("check", "--max-steps", "3", "train.py")
    assert (short.stdout, short.report["steps"], short.report["fit"]) == ("7 3\n", 1, "fits")
    assert "in 1 step and the start of a second" in short.stderr
    assert "stopped two batches after the first step" in short.stderr
    assert (whole.stdout, whole.report["steps"]) == ("10 3\n", 3)
    assert short.report["memory"][0]["allocated"] == whole.report["memory"][0]["allocated"]
    write(
        "train.py",
        program.replace("        if count", "        model(batch.cuda()).sum().backward()\n        if count"),
    )
    assert miscast("check", "train.py").report["steps"] == 3


GAN = """
    generator = torch.nn.Linear(2, 2).cuda()
    rare = torch.optim.Adam(generator.parameters())
    for epoch in range(9):
        for count, batch in enumerate(loader, 1):
            model(batch.cuda()).sum().backward()
            optimizer.step()
            if count % EVERY == 0:
                loss = generator(batch.cuda()).sum()
                loss.backward()
                rare.step()
        print(count, loss.shape)
    """


@pytest.mark.parametrize(("every", "flags", "steps"), [("1", [], 3), ("5", [], 10), ("5", ["--max-steps", "4"], 4)])
def test_an_optimizer_that_steps_rarely_is_awaited(miscast, write, every, flags, steps):
    write("train.py", SETUP + dedent(GAN).replace("EVERY", every))
    outcome = miscast("check", *flags, "train.py")
    assert (outcome.status, outcome.report["steps"], outcome.report["unchecked"]) == (0, steps, [])
    assert outcome.stdout == ("" if flags else f"{steps} torch.Size([])\n")
    assert f"stopped the program after {steps} steps" in outcome.stderr


def test_a_name_that_only_a_whole_pass_sets_is_unchecked(miscast, write):
    write("train.py", SETUP + dedent(GAN).replace("EVERY", "50"))
    outcome = miscast("check", "train.py")
    assert (outcome.status, outcome.report["steps"], outcome.report["fit"]) == (0, 12, "unknown")
    assert [each["message"][:19] for each in outcome.report["unchecked"]] == ["`loss` has no value"]
    write("train.py", SETUP + "list(loader)\nfor each in []:\n    last = each\nprint(last)")
    assert miscast("check", "train.py").report["outcome"] == "failed"


RARELY = """
    history, best, total, kept, keeps = [], None, 0, None, False
    for count, batch in enumerate(loader):
        if count == 50:
            history.append(count)
            best, total = model.state_dict(), total + 1
        if keeps:
            kept = batch
    """


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        ("history[-1]", "stopped"),
        ("model.load_state_dict(best)", "stopped"),
        ("raise ValueError(f'{len(loader.dataset)} labels for {count + 1} scores')", "stopped"),
        ("1 / total", "stopped"),
        ("torch.tensor([0] * (count + 1)).view(10, 10)", "stopped"),
        ("scores = torch.cat(list(loader))\nassert len(scores) == len(loader.dataset)", "stopped"),
        ("raise ValueError(f'{7 * (count + 1)} scores for {len(loader.dataset)} labels')", "failed"),
        ("raise ValueError('Only one class present in y_true')", "stopped"),
        ("torch.cat(list(loader))[50]", "stopped"),
        ("torch.cat(list(loader))[500]", "failed"),
        ("torch.cat(list(loader)).topk(20, dim=0)", "stopped"),
        ("torch.ones(7, 4).topk(5)", "failed"),
        ("rows = torch.cat(list(DataLoader(loader.dataset, 8, drop_last=True)))\nrows + loader.dataset", "failed"),
        ("model.wieght", "failed"),
        ("round(total, 'two')", "failed"),
        ("dict(history=history, **model.weight)", "failed"),
        ("kept.shape", "failed"),
        ("loader.dataset.numpy()[len(loader.dataset)]", "failed"),
    ],
)
def test_an_error_is_unchecked_only_if_it_came_of_the_cut(miscast, write, line, outcome):
    write("train.py", SETUP + dedent(RARELY) + line)
    result = miscast("check", "train.py")
    assert (result.report["outcome"], result.status) == (outcome, int(outcome == "failed"))
    assert ["--max-batches" in each["message"] for each in result.report["unchecked"]] == [True] * (outcome != "failed")


def test_a_schedule_survives_a_pass_that_outlasts_its_length(miscast, write):
    schedule = "schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=len(loader))"
    program = dedent(GAN).replace("EVERY", "5").replace("optimizer.step()", "optimizer.step(), schedule.step()")
    write("train.py", SETUP + schedule + program)
    outcome = miscast("check", "train.py")
    assert (outcome.status, outcome.report["steps"], outcome.report["unchecked"]) == (0, 10, [])


def test_a_schedule_that_is_too_short_for_the_whole_job_still_fails(miscast, write):
    schedule = "schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=4)"
    program = dedent(GAN).replace("EVERY", "5").replace("optimizer.step()", "optimizer.step(), schedule.step()")
    write("train.py", SETUP + schedule + program)
    assert miscast("check", "train.py").report["outcome"] == "failed"


@pytest.mark.parametrize("table", ["[0] * len(loader)", "torch.zeros(len(loader))"])
def test_a_table_that_a_pass_outlasts_is_unchecked(miscast, write, table):
    program = dedent(ACCUMULATES).replace("if count % 5", "row = count - 1; table[row] = 1\n        if count % 5")
    write("train.py", SETUP + f"table = {table}" + program)
    report = miscast("check", "train.py").report
    assert (report["outcome"], report["findings"]) == ("stopped", [])
    assert "beyond the length" in report["unchecked"][0]["message"]


@pytest.mark.parametrize("line", ["output.view(8)", "assert len(output) == 8"])
def test_a_fault_of_the_last_smaller_batch_is_found_and_said_to_be_one(miscast, write, line):
    loop = f"""
        epoch = 0
        if epoch % 5 == 0:
            for batch in DataLoader(torch.ones(100, 2), 8):
                output = model(batch.cuda())
                {line}
                output.sum().backward()
                optimizer.step()
        """
    write("train.py", SETUP + dedent(loop))
    outcome = miscast("check", "train.py")
    assert outcome.status == 1
    assert "ends with a batch of 4 rows, not 8" in " ".join(outcome.stderr.split())


@pytest.mark.parametrize(
    "program",
    [
        "for count, batch in enumerate(loader):\n    if count % 50 == 2:\n        batch.view(4, 4)",
        "kept = [batch for batch in loader]\nfor batch, earlier in zip(loader, kept):\n    batch + earlier",
        "def store(batch, at=0):\n    loader.dataset[at : at + 8] = batch\nfor batch in loader:\n    store(batch)",
    ],
)
def test_a_smaller_batch_that_came_too_early_is_no_fault(miscast, write, program):
    write("train.py", SETUP + "loader = DataLoader(torch.ones(100, 2), 8)\n" + program)
    report = miscast("check", "train.py").report
    assert (report["outcome"], report["findings"]) == ("stopped", [])
    assert "came early" in report["unchecked"][0]["message"]


def test_lightning_gets_the_whole_length_to_validate_within_a_pass(miscast, write):
    write("lightning/pytorch/__init__.py", "")
    write("lightning/__init__.py", "")
    write(
        "lightning/pytorch/loops.py",
        """
        class Loop:
            class trainer:
                accumulate_grad_batches = max_epochs = max_steps = 1
                val_check_interval = limit_train_batches = limit_val_batches = limit_test_batches = 1.0
            def run(self, loader):
                print(len(loader), len(list(loader)))
        """,
    )
    runs = "Loop().run(loader)\nLoop.trainer.val_check_interval = 20\nLoop().run(loader)"
    write("train.py", SETUP + "from lightning.pytorch.loops import Loop\n" + runs)
    assert miscast("check", "train.py").stdout.split() == ["3", "3", "100", "3"]


def test_a_length_that_the_program_rounds_down_stays_whole(miscast, write):
    uses = """
        count = len(loader)
        print(len(loader) // 8, int(len(loader) * 0.1), 2 * count // 8, len(loader), 12 // len(loader))
        class Logger:
            def __del__(self):
                pass
        logger = torch.kept = Logger()
        """
    write("train.py", SETUP + dedent(uses))
    outcome = miscast("check", "train.py")
    assert outcome.stdout.split() == ["12", "10", "25", "3", "4"]
    assert "Exception ignored" not in outcome.stderr


def test_nothing_of_a_dry_run_is_kept(miscast, write, tmp_path):
    write("train.py", SETUP + "torch.save(model.state_dict(), 'last.pt')")
    for flags in (["check", "--keep-outputs", "kept"], ["run", "--dry", "--keep-going"]):
        outcome = miscast(*flags, "train.py", env={"XDG_STATE_HOME": str(tmp_path.parent / "state")})
        assert (outcome.status, outcome.report["kept_in"], outcome.report["discarded_files"]) == (0, None, ["last.pt"])
        assert "a dry run's weights are made up" in outcome.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["train.py"]
    assert miscast("check", "--no-dry", "--keep-outputs", "kept", "train.py").report["kept_in"]


def gpu(allocated, reserved=None, device="cuda:0"):
    size = int(allocated * GIB)
    return GpuMemory(device, 20 * GIB, size, int((reserved or allocated) * GIB), Parts(size // 4, other=size * 3 // 4))


def concluded(*events, status=0, framework="torch", card="l4"):
    events = (Framework({framework: "1"}, "cuda", True), *events)
    settings = Settings(dry=True, card_name=card, max_steps=3, max_batches=3, is_check=True)
    return conclude([Entry(event, when, when) for when, event in enumerate(events)], status, settings)


def found(rule, severity):
    return Seen(Finding(rule, "device", severity, "", None), None)


STOPPED = (Progress("update", 4, True), Cut("--max-steps", stopped=True))


@pytest.mark.parametrize(
    ("events", "fit", "words"),
    [
        ([gpu(10)], "fits", "It fits: 10.0 GiB of 20.0 GiB."),
        ([gpu(10, 20), *STOPPED], "fits", "What ran fits: 10.0 GiB of 20.0 GiB in 3 steps. A later step or evaluation"),
        ([gpu(19.2), *STOPPED], "close", "It is close"),
        ([gpu(18, 19.9), *STOPPED], "close", "It is close"),
        ([gpu(1), gpu(19.5, device="cuda:1")], "close", "19.5 GiB of 20.0 GiB on the fullest GPU"),
        ([gpu(19), found("out-of-memory", "error")], "does not fit", "It does not fit."),
        ([gpu(30), found("out-of-memory", "error")], "does not fit", "it needs 30.0 GiB, with room for 20.0 GiB"),
        ([gpu(1), found("memory-growth", "warning"), *STOPPED], "unknown", "keeps growing"),
        ([gpu(1), Cut("--timeout", stopped=True)], "unknown", "it was stopped early"),
        ([gpu(1), Progress("forward", 1, True), Cut("--max-batches")], "unknown", "before a second step"),
        ([], "unknown", "put nothing on the GPU"),
    ],
)
def test_the_last_line_is_as_firm_as_the_run_allows(events, fit, words):
    report = concluded(*events)
    assert report.fit.fit == fit
    assert words in styled.plain(text_format.render(report, "/")).splitlines()[-1]


def test_no_fit_is_claimed_for_a_crash_or_for_another_framework():
    assert concluded(gpu(1), status=1).fit.fit == "unknown"
    report = concluded(framework="jax")
    assert (report.dry, report.memory, len(report.unchecked)) == (False, (), 1)
    assert report.fit.sentence.startswith("Memory was not counted: that is done only for PyTorch, and not for JAX")


def test_a_framework_that_is_imported_beside_pytorch_is_not_the_only_reason():
    report = concluded(Framework({"tensorflow": "1"}, "cuda", True))
    assert "put nothing on the GPU with PyTorch, and it is not done for TensorFlow" in report.fit.sentence


def test_without_a_card_the_verdict_names_the_smallest_with_room():
    assert concluded(gpu(14.5), card=None).fit.sentence.endswith("--card v100.")


def test_each_process_leaves_its_last_record_and_the_highest_counts(tmp_path):
    first, second = Journal(str(tmp_path)), Journal(str(tmp_path))
    for journal, record in [(first, gpu(0.001)), (second, gpu(3, device="cuda:1")), (first, gpu(5)), (second, gpu(1))]:
        journal.update(record, record.device)
        journal.add(Cut("--max-batches"))
    assert conclude(list(read_entries(str(tmp_path))), 0, Settings()).memory == (gpu(5), gpu(3, device="cuda:1"))


def test_the_snapshots_of_ranks_become_one(tmp_path):
    for rank, traces in enumerate([[["a"], []], [[], ["b", "c"]]]):
        snapshots.save(str(tmp_path), str(rank), {"segments": [{"device": rank}], "device_traces": traces})
    merged = pickle.loads(snapshots.merged(str(tmp_path)))
    assert (merged["segments"], merged["device_traces"]) == ([{"device": 0}, {"device": 1}], [["a"], ["b", "c"]])


@pytest.mark.parametrize(
    ("width", "patched"), [(4, "inputs = torch.ones(3, 4, device=device)"), (8192, "model(inputs.to(device))")]
)
def test_a_dry_fix_edits_the_origin_only_where_it_had_real_values(miscast, write, width, patched):
    program = f"""
        import torch
        device = "cuda" if torch.cuda.is_available() else "cpu"
        model = torch.nn.Linear({width}, {width}).to(device)
        inputs = torch.ones(3, {width})
        print(model(inputs).sum().item())
        """
    script = write("train.py", program)
    outcome = miscast("fix", "--dry", "--write", "train.py")
    assert (outcome.status, patched in script.read_text()) == (0, True)
    assert ("no real values to compare" in outcome.stderr) == (width > 4)


def test_watch_and_the_plugin_take_a_card(miscast, write):
    write(
        "test_card.py",
        """
        import miscast, torch
        def test_card():
            assert torch.cuda.get_device_name() == "Tesla T4"
            with miscast.watch(memory="1GiB", quiet=True):
                assert (torch.cuda.get_device_name(), torch.cuda.mem_get_info()[1]) == ("Tesla T4", 2**30)
        """,
    )
    write("a.py", "import miscast.runtime.session.process as p, pytest\np.leave()\nraise SystemExit(pytest.main())")
    outcome = miscast("run", "a.py", "--miscast", "--miscast-card=t4")
    assert "1 passed" in outcome.stdout


def test_a_loader_that_next_steps_is_cut_only_where_the_program_expects_an_end(miscast, write):
    program = """
        import torch
        loader = torch.utils.data.DataLoader(torch.ones(50, 2))
        batches = iter(loader)
        print(len([batch for _ in range(9) if (batch := next(batches, None)) is not None]))
        batches = iter(loader)
        try:
            for count in range(9):
                next(batches)
        except StopIteration:
            print(count)
        model, batches = torch.nn.Linear(2, 1).cuda(), iter(loader)
        optimizer = torch.optim.SGD(model.parameters())
        for step in range(40):
            model(next(batches).cuda()).sum().backward()
            optimizer.step()
        """
    outcome = miscast("check", write("train.py", program))
    assert (outcome.status, outcome.stdout, outcome.report["outcome"]) == (0, "3\n3\n", "stopped")
