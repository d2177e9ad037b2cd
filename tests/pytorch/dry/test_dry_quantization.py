from importlib.util import find_spec

import pytest

pytestmark = pytest.mark.skipif(find_spec("bitsandbytes") is None, reason="bitsandbytes is not installed")


@pytest.mark.parametrize(
    ("layer", "bytes_each"),
    [("Linear4bit(SIDE, SIDE, quant_type='nf4')", 0.516), ("Linear8bitLt(SIDE, SIDE, True, False, 6.0)", 1)],
)
def test_a_quantized_layer_takes_its_true_size_and_trains(miscast, write, layer, bytes_each):
    write(
        "train.py",
        f"""
        import bitsandbytes as bnb, torch
        SIDE = 1 << 15
        frozen = bnb.nn.{layer}.cuda()
        print(torch.cuda.memory_allocated() / SIDE**2)
        adapter = torch.nn.Linear(16, SIDE).cuda()
        optimizer = bnb.optim.PagedAdamW8bit(adapter.parameters())
        frozen(adapter(torch.ones(8, 16).cuda())).sum().backward()
        optimizer.step()
        """,
    )
    outcome = miscast("run", "--dry", "train.py")
    assert (outcome.status, outcome.report["outcome"], outcome.findings) == (0, "finished", []), outcome.stderr
    assert float(outcome.stdout) == pytest.approx(bytes_each, rel=0.01)
