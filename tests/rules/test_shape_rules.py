import pytest
from support.evidence import Judged

from miscast.model import facts
from miscast.model.operands import Operand, Role


def test_the_data_is_blamed_and_not_the_layer(call_in):
    call = call_in("batch = torch.ones(3, 16)\nlinear(batch)\n", "linear(batch)")
    batch = call.operand("batch", "float32", made="torch.ones(3, 16)", shape=(3, 16))
    judged = call.judge(facts.ShapeFault(), batch, Operand("weight", "float32", (2, 10), role=Role.WEIGHT))
    assert judged == Judged("shape-mismatch", "batch", "torch.ones(3, 16)")
    assert judged.verdict.finding.advice.startswith("the layer takes 10 features, not 16")


@pytest.mark.parametrize(
    ("operation", "left", "right", "advice"),
    [
        ("add", (4, 1, 3), (4, 3), "the shapes differ only by an axis of size 1"),
        ("add", (4, 3), (3, 4), "the shapes have the same sizes in another order"),
        ("add", (4, 3), (5, 3), "check what each axis of `b` means"),
        ("cross", (3, 2), (3, 2), "check what each axis of `b` means"),
        ("__matmul__", (3, 2), (3, 2), "the last axis of the left side must be as long as the right side's rows"),
        ("bmm", (2, 3, 4), (5, 4, 3), "check what each axis of `b` means"),
    ],
)
def test_the_advice_fits_the_shapes(call_in, operation, left, right, advice):
    call = call_in("combine(a, b)\n", "combine(a, b)")
    operands = call.operand("a", "float32", shape=left), call.operand("b", "float32", shape=right)
    assert call.judge(facts.ShapeFault(), *operands, operation=operation).verdict.finding.advice.startswith(advice)


def test_an_optimizers_state_of_another_shape_was_made_for_another_parameter(call_in):
    call = call_in("optimizer.step()\n", "optimizer.step()")
    state = Operand("input", "float32", (3, 4), description="the optimizer's state `exp_avg`", is_optimizer_state=True)
    gradient = Operand("end", "float32", (5, 4), description="the gradient")
    advice = call.judge(facts.ShapeFault(), state, gradient, operation="lerp_").verdict.finding.advice
    assert advice.startswith("that state was made for another parameter")
