"""The two rules about memory, from plain facts."""

import pytest
from support.evidence import Call

from miscast.model.cards import CARDS
from miscast.model.facts import Holding, Keeper, Loop, MemoryGrowth, OutOfMemory
from miscast.model.sizes import GIB
from miscast.source.files import code_at


@pytest.fixture
def overflow(tmp_path):
    call = Call(tmp_path / "train.py", "saved = torch.load(path)\nloss = model(batch)\n", "model(batch)")

    def judge(*holdings, card="l4", reserved=None, went_on=True, **more):
        total = sum(holding.size for holding in holdings)
        facts = OutOfMemory(
            CARDS[card], None, CARDS[card].usable, reserved or total, holdings, GIB, went_on=went_on, **more
        )
        judged = call.judge(facts)
        assert judged.rule == "out-of-memory"
        return judged.verdict.finding

    judge.span = call.span
    return judge


def notes_of(finding):
    return "\n".join(note.text for note in finding.notes)


def test_activations_get_their_layers_their_line_and_a_batch_size(overflow):
    place = overflow.span("torch.load(path)")
    finding = overflow(
        Holding(12 * GIB, "parameters"),
        Holding(9 * GIB, "activations", place, "layers.*.mlp"),
        Holding(5 * GIB, "activations", place, "layers.*.attention"),
        phase="forward",
        step=1,
        has_limits=True,
    )
    assert finding.message == "the job needs 26.0 GiB, and an L4 has 21.8 GiB"
    assert finding.labels[0].text == "no room for 1.0 GiB more, in the forward pass of step 1"
    assert finding.notes[0].text.splitlines()[1:] == [
        "parameters    12.0 GiB  ████████████████████▋",
        "activations   14.0 GiB  ████████████████████████  9.0 GiB in `layers.*.mlp`, 5.0 GiB in `layers.*.attention`",
    ]
    assert (finding.notes[1].text, finding.notes[1].span) == ("14.0 GiB of activations comes from here", place)
    assert "only the shapes that the run saw" in notes_of(finding)
    batch, checkpointing, cards = finding.advice.splitlines()
    assert "about 62% of this size" in batch
    assert "checkpointing" in checkpointing
    assert cards.startswith("as it is, the job would fit on: rtx5090, a100-40gb")


@pytest.mark.parametrize(
    ("holdings", "advice"),
    [
        ([Holding(30 * GIB, "parameters", is_float32=True)], "load them in bfloat16"),
        ([Holding(8 * GIB, "parameters"), Holding(16 * GIB, "optimizer")], "no batch size is small enough"),
        ([Holding(19 * GIB, "optimizer"), Holding(5 * GIB, "optimizer", is_temporary=True)], "`fused=True`"),
        ([Holding(30 * GIB, "activations", layer="Conv2d", records_in_eval=True)], "`torch.no_grad()`"),
        ([Holding(15 * GIB, "parameters"), Holding(9 * GIB, "other", is_loaded=True)], 'map_location="cpu"'),
        ([Holding(GIB, "parameters"), Holding(30 * GIB, "other")], "keep the data on the CPU"),
    ],
)
def test_the_one_remedy_follows_from_the_breakdown(overflow, holdings, advice):
    remedy, _ = overflow(*holdings).advice.splitlines()
    assert advice in remedy


def test_a_run_that_ended_at_the_error_claims_no_card(overflow):
    finding = overflow(Holding(23 * GIB, "parameters"), went_on=False)
    assert "at least 23.0 GiB" in finding.message
    assert "fits" not in finding.advice


def test_a_peak_near_a_limit_is_called_close(overflow):
    finding = overflow(Holding(round(22.5 * GIB), "parameters"))
    assert "that is close" in notes_of(finding)
    assert "rtx3090 (close)" in finding.advice


def test_gaps_are_blamed_when_the_tensors_would_fit(overflow):
    finding = overflow(Holding(18 * GIB, "activations"), reserved=24 * GIB)
    assert "needs 24.0 GiB" in finding.message
    assert finding.advice.startswith("PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True")


def growth_in(tmp_path, body, keeper, rounds=(100, 10)):
    source = f"kept = []\nfor epoch in range(10):\n    for batch in loader:\n        {body}\n"
    call = Call(tmp_path / "train.py", source, "loader")
    statements = [code.span for code in code_at(call.span("loader")).ancestors() if hasattr(code.node, "iter")]
    loops = tuple(map(Loop, statements, rounds))
    facts = MemoryGrowth(CARDS["t4"], 14 * GIB, GIB, "batch", 3, (keeper,), loops, (statements[0].file,))
    return call.judge(facts, operation="batch")


def test_growth_is_projected_through_each_loop_that_does_not_empty_the_keeper(tmp_path):
    judged = growth_in(tmp_path, "kept.append(model(batch))", Keeper(("kept",), GIB // 16, "list"))
    assert (judged.rule, judged.culprit) == ("memory-growth", "kept.append(model(batch))")
    assert judged.verdict.finding.message == "memory grows by 64 MiB with each batch, to 63.3 GiB after 1,000 batches"


def test_growth_that_the_card_has_room_for_is_no_finding(tmp_path):
    assert growth_in(tmp_path, "kept.append(model(batch))", Keeper(("kept",), GIB // 16, "list"), (100, 1)) is None


@pytest.mark.parametrize(
    ("lines", "path", "grows"),
    [
        (["if kept is None: kept = loss", "else: kept = kept + loss"], ("kept",), True),
        (["if kept is not None: kept = kept + loss", "else: kept = loss"], ("kept",), True),
        (["if kept is not None: kept = None", "else: kept = kept + loss"], ("kept",), False),
        (["def update(self): kept, n = errors(); self.kept += kept", "update(meter)"], ("meter", "kept"), True),
        (["def update(self): self.kept = 0; self.kept += kept", "update(meter)"], ("meter", "kept"), False),
    ],
)
def test_a_first_value_and_a_local_of_the_same_name_do_not_empty_the_keeper(tmp_path, lines, path, grows):
    judged = growth_in(tmp_path, "\n        ".join(lines), Keeper(path, GIB, "tensor", keeps_graphs=True))
    assert (judged is not None) == grows
