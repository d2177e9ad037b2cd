"""Made-up values are never evidence, and what depends on one is unchecked."""

from textwrap import dedent

import pytest

from miscast.model import made_up

START = """\
import numpy as np, torch
scores = torch.randn(512, 512, device="cuda")
loss = scores.square().mean()
"""


@pytest.fixture
def check(miscast, write):
    """Gives the outcome, and the lines that are unchecked beside those that are marked so."""

    def check(body, *flags):
        text = START + dedent(body).lstrip("\n")
        write("train.py", text)
        outcome = miscast("run", "--dry", *flags, "train.py")
        unchecked = outcome.report["unchecked"]
        assert [item["message"] for item in unchecked if not item["location"]] == [made_up.VALUES]
        marked = {number for number, line in enumerate(text.splitlines(), 1) if line.endswith("# unchecked")}
        assert {item["location"]["line"] for item in unchecked if item["location"]} == marked
        return outcome

    return check


def test_showing_a_value_is_not_a_branch(check):
    outcome = check("""
        import logging
        total, history = 0, []
        for step in range(3):
            total += loss.item()
            history.append(float(loss))
            if step % 2 == 0:
                print(f"{total / (step + 1):.3f}", loss, scores, np.mean(history), scores.argmax(1).tolist())
                logging.info("loss %s", loss.item())
        """)
    assert (outcome.status, outcome.findings) == (0, [])
    assert outcome.stderr.count("values that it prints are made up") == 1


def test_branches_are_unchecked_at_their_conditions(check):
    check("""
        def evaluate():
            return loss.item() * 2
        best = 9
        if loss > 2:  # unchecked
            print("diverged")
        result = evaluate()
        if best > 3:
            print(result)
        if result < best:  # unchecked
            print("better")
        while best and not torch.equal(scores, scores.t()):  # unchecked
            best -= 1
        kept = [value for value in scores[0].tolist() if value > 0]  # unchecked
        if torch.ones(2).sum() > 1:
            print("known")
        """)


def test_what_is_the_same_for_every_value_is_no_branch_on_one(check):
    check("""
        scaled = scores * loss.item()
        if scaled.is_complex() or torch.is_complex(scaled) or scaled.stride(0) == 1 or scores.is_complex():
            print("unusual")
        if scaled.is_cuda and scaled.dtype == torch.float32 and scaled.device.type == "cuda":
            torch.zeros(scores.stride(0))
        if (scaled.is_cuda and scaled.sum()) > 2:  # unchecked
            print("large")
        """)


def test_shapes_are_unchecked(check):
    outcome = check("""
        kept = scores[scores > 0]  # unchecked
        count = (scores > 0).sum()
        first = scores[:count]  # unchecked
        length = count.item()
        padding = torch.zeros(length)  # unchecked
        classes = scores.argmax(1).unique()  # unchecked
        print(kept.max(), scores[scores.argmax(1)[0]].shape, scores[torch.arange(512).cuda() < 5].shape)
        """)
    assert outcome.status == 0


@pytest.mark.parametrize(
    "body",
    [
        "assert loss < 0.01  # unchecked",
        "if loss.item() > 0.01:  # unchecked\n    raise RuntimeError('diverged')  # unchecked",
        "if loss < 0.01:  # unchecked\n    torch.save(scores, 'best.pt')\ntorch.load('best.pt')  # unchecked",
        "if loss < 0.01:  # unchecked\n    best = scores\nprint(best)  # unchecked",
        "names = ['a', 'b']\nprint(names[scores.argmax().item()])  # unchecked",
        "scores[scores > 0].view(512, 256)  # unchecked",
    ],
)
def test_a_failure_on_a_made_up_value_is_not_the_programs(check, body):
    outcome = check(body)
    assert (outcome.report["outcome"], outcome.findings) == ("stopped", [])


@pytest.mark.parametrize("failure", ["print({}['missing'], loss.item())", "open('missing.txt')", "assert 1 > 2"])
def test_other_failures_are_the_programs(check, failure):
    outcome = check(f"if loss < 0.01:  # unchecked\n    print('good')\n{failure}")
    assert outcome.report["outcome"] == "failed"


def test_no_warning_rests_on_a_made_up_value(check):
    outcome = check("""
        counts = torch.zeros(2, dtype=torch.int64, device="cuda")
        counts[0] = loss
        counts[1] = torch.tensor(loss.item())
        counts[:] = torch.from_numpy(np.stack([loss.cpu().numpy()] * 2)).cuda()
        small = scores.argmax(1).to(torch.uint8) + 200
        """)
    assert outcome.findings == []


def test_no_remedy_rests_on_a_made_up_value(check):
    outcome = check("torch.nn.functional.cross_entropy(scores, scores[0])", "--keep-going")
    (finding,) = outcome.findings
    assert finding["rule"] == "dtype-mismatch"
    assert not finding["repaired"]
    assert "not known to be whole numbers" in outcome.stderr


def test_faults_are_traced_and_repaired_as_in_a_full_run(check):
    outcome = check(
        """
        layer = torch.nn.Linear(512, 1 << 20).cuda()
        features = torch.from_numpy(np.zeros((256, 512))).cuda()
        labels = torch.ones(256)
        print(torch.nn.functional.cross_entropy(layer(features), labels.cuda()).shape)
        """,
        "--keep-going",
    )
    found = [(each["rule"], each["origin"]["line"], each["repaired"]) for each in outcome.findings]
    assert found == [("dtype-mismatch", 5, True), ("dtype-mismatch", 6, True)]
    assert outcome.stdout == "torch.Size([])\n"
