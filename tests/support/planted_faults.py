"""Random training scripts with views, shared buffers, large values, in-place updates and gradients.

Each conversion that a script needs is written between « and ». Leaving one out plants a fault.
"""

import random
import re

HEAD = """\
import numpy as np
import torch

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Linear(4, 4)«.to(device)»
gain = torch.ones(4, requires_grad=True)
optimizer = torch.optim.SGD([*model.parameters(), gain], 0.01)
total, history = torch.zeros(4), []
"""
ARRAYS = (
    "1.7e9 + np.arange(4) * 7.5",
    "np.arange(20000001.0, 20000005.0)",
    "np.linspace(0.1, 0.9, 4)",
    "np.arange(1, 5, dtype=np.float32)",
    "np.arange(3, 7)",
)
TENSORS = ("torch.from_numpy({array})", "torch.as_tensor({array})", "torch.tensor({array})")
DERIVED = ("{a}[:]", "{a}.view(2, 2).view(4)", "{a}.detach()", "{a}.clone()", "{a} - {a}[0]", "{a} * 3", "{a}.flip(0)")
UPDATES = ("{array} += step + 1", "{array}[1] += 2", "{a}.add_(1)", "{a}[2:] += 3", "{a} = {a} + 1")
INPUTS = ("{a} - {a}[0]", "{a} % 8", "{a} - {a}.flip(0)")
OUTPUTS = (
    "out = out * gain«.to(device)»",
    "out = out + ({a} % 2).float()«.to(device)»",
    "total.add_(out.detach()«.cpu()»)",
    "total += out.detach()«.cpu()»",
    "history.append(out.detach()«.cpu()».numpy().sum().item())",
)
_CONVERSION = re.compile("«(.*?)»")


def script(seed):
    """The correct script, and the same without one conversion."""
    chance = random.Random(seed)
    arrays, tensors, lines = [], [], []

    def fill(form):
        return form.format(array=chance.choice(arrays), a=chance.choice(tensors or [""]))

    for number in range(2):
        arrays.append(f"array{number}")
        lines.append(f"array{number} = {chance.choice(ARRAYS)}")
        lines.append(f"t{number} = {chance.choice(TENSORS).format(array=arrays[-1])}")
        tensors.append(f"t{number}")
    for number in range(2, 4):
        lines.append(f"t{number} = {fill(chance.choice(DERIVED))}")
        tensors.append(f"t{number}")
    body = [
        *(fill(form) for form in chance.sample(UPDATES, 2)),
        f"x = {fill(chance.choice(INPUTS))}",
        "out = model(x«.float()»«.to(device)»)",
        *(fill(form) for form in chance.sample(OUTPUTS, 2)),
        "loss = out.tanh().square().mean()",
        "optimizer.zero_grad()",
        "loss.backward()",
        "optimizer.step()",
        "print(loss.item())",
    ]
    lines += ["for step in range(3):", *(f"    {line}" for line in body)]
    shown = ["gain", "total", "model.weight", *chance.sample([*arrays, *tensors], 3)]
    lines += [f"print(history, {', '.join(f'{name}.tolist()' for name in shown)})"]
    text = HEAD + "\n".join(lines) + "\n"
    missing = chance.choice(list(_CONVERSION.finditer(text)))
    return tuple(_CONVERSION.sub(r"\1", each) for each in (text, text[: missing.start()] + text[missing.end() :]))
