"""Programs where the nearest edit passes the proof, and is wrong for what the run did not show."""

import re

import pytest

START = """\
import sys
import numpy as np, torch
import torch.nn.functional as F
device = "cuda" if torch.cuda.is_available() else "cpu"
net = torch.nn.Linear(2, 1).to(device)
"""
PENALTY = """
def compute({parameter}):
    terms["penalty"] = np.abs(net.weight).sum()
terms = {{}}
compute({parameter})
sum(terms.values()).backward()
"""
SCALES = """
layer = torch.nn.Linear(2, 1)
for step in range(2):
    layer(torch.ones(2))
print(layer(torch.from_numpy(np.full(2, {size}.5))))
"""
HEAD = """
model = torch.nn.Sequential(net, torch.nn.Linear(1, 3)).to(device)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
model[1] = torch.nn.Linear(1, 1)
{then}
model(torch.ones(2, device=device)).backward()
optimizer.step()
"""
HELPER = """
def prepare(x):
    return {scaled}
layer, raw = torch.nn.Linear(2, 1), torch.from_numpy(np.ones(2))
print(layer(prepare(raw)))
print(layer(raw))
"""
MODULE = """
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 2)
        self.held = {held}
    def forward(self, x):
        return self.layer(x) + self.held
model = Model().to(device)
model(torch.ones(2, device=device)).sum().backward()
torch.optim.SGD(model.parameters(), 0.1).step()
"""
# The program, and the lines that the patch adds.
PROGRAMS = {
    "an array that is kept as a view of the tensor": (
        "ranks = torch.ones(2, device=device)\ntable = ranks.numpy()\nif sys.argv[1:]:\n    ranks[0] = 3\nprint(table)",
        [],
    ),
    "an array that a helper writes into": (
        "def clip(box):\n    box[box > 9] = 9\nbox = torch.ones(2, device=device)\nclip(box.numpy())\nprint(box)",
        [],
    ),
    "bins that a helper computes": (
        "def grid(points):\n    return points / 0.3\nprint(net(grid(torch.ones(2, device=device)).long()))",
        [],
    ),
    "a loss in the caller's container": (
        PENALTY.format(parameter="terms"),
        ['terms["penalty"] = torch.abs(net.weight).sum()'],
    ),
    "a loss in a global container": (PENALTY.format(parameter=""), ['terms["penalty"] = torch.abs(net.weight).sum()']),
    "a log in the caller's container": (
        "def note(log):\n    log.append(np.abs(net.weight))\nlog = []\nnote(log)\nnet.bias.backward()\nprint(log)",
        ["log.append(np.abs(net.weight.detach().cpu()))"],
    ),
    "votes that were added as bool": ("a, b = torch.ones(2, 3) > 0\nvotes = a + b\nprint(votes.mean())", []),
    "votes that were gathered in place": (
        "a, b = torch.ones(2, 3)\nvotes = a > 0\nvotes += b > 0\nprint(votes.mean())",
        [],
    ),
    "a system that needs float64": (
        "gram = torch.ones(2, 2, dtype=torch.float64) + 1e-9 * torch.eye(2)\n"
        "print(torch.linalg.solve(gram, torch.ones(2)))",
        ["print(torch.linalg.solve(gram, torch.ones(2, dtype=torch.float64)))"],
    ),
    "ids that were rounded before they were hashed": (
        "buckets = torch.Tensor([120034517, 120034518]) % 5\nprint(torch.arange(5)[buckets])",
        [],
    ),
    "distances between points that lie close together": (
        "stops = torch.from_numpy(np.array([[48.85837]]))\nprint(torch.cdist(torch.tensor([[48.858379]]), stops))",
        ["print(torch.cdist(torch.tensor([[48.858379]], dtype=torch.float64), stops))"],
    ),
    "bytes that wrap in a function": (
        "frames = torch.tensor([9, 2], dtype=torch.uint8)\nprint(torch.diff(frames).mean())",
        [],
    ),
    "an array of integers that fractions are written into": (
        "gains = np.zeros_like([1, 2])\ngains[0] = 0.9\nprint(torch.from_numpy(gains).mean())",
        [],
    ),
    "fractions that took the dtype of integers": (
        "links = torch.eye(2).long()\nshare = (1 / (links.sum(1) + 1)).type_as(links)\nprint((links * share).mean())",
        [],
    ),
    "a mask of what to keep, for a layer that wants the opposite": (
        "words, mask = torch.ones(2, 2), (torch.tensor([4, 0]) != 0).long()\n"
        "print(torch.nn.MultiheadAttention(2, 1)(words, words, words, key_padding_mask=mask))",
        [],
    ),
    "ratings that a constructor truncated": (
        "stars = torch.LongTensor([4.5, 0.5])\nprint(stars.mean(), stars * 2)",
        [],
    ),
    "lengths that are halved": ("lengths = torch.tensor([5, 8])\nlengths /= 2\nprint(lengths)", []),
    "times that were rounded before they were subtracted": (
        "times = torch.tensor([1.7e9, 1.7e9 + 1, 1.7e9 + 3])\nprint(net.double()(times.diff().to(device)))",
        [],
    ),
    "samples whose squares would wrap if they were louder": (
        "audio = torch.tensor([3, 9], dtype=torch.int16)\nprint(audio.pow(2).mean())",
        ["audio = torch.tensor([3, 9], dtype=torch.int16).float()"],
    ),
    "dates that were rounded before they became indices": (
        "days = torch.Tensor([20240101, 20240103]) - 20240100\nprint(torch.arange(9)[days])",
        [],
    ),
    "masks that never overlap": (
        "a, b = torch.eye(2) > 0\nprint((a + b).mean())",
        ["print((a + b).float().mean())"],
    ),
    "returns that were truncated": ("gains = torch.tensor([1, 2])\ngains[0] = 0.9 * gains[1]\nprint(gains.mean())", []),
    "a byte mask that was inverted": (
        "keep = torch.tensor([1, 0], dtype=torch.uint8)\nhide = ~keep\nprint(torch.ones(2).masked_fill(hide, 0))",
        [],
    ),
    "dark pixels": ("print(net(torch.full((1, 2, 2), 80, dtype=torch.uint8, device=device)))", []),
    "coordinates with more digits than float32 has": (
        "here = torch.tensor([[48.858379]])\n"
        "print(torch.cdist(here, torch.from_numpy(48.85837 + np.arange(9)[:, None] * 1e-6)))",
        ["here = torch.tensor([[48.858379]], dtype=torch.float64)"],
    ),
    "a model that is taken for its own copy": ("best = net.cpu()\nprint(net(torch.ones(2, device=device)), best)", []),
    "layers that are handed in, and may be meant to learn": (
        "class Stack(torch.nn.Module):\n    def __init__(self, layers):\n        super().__init__()\n"
        "        self.layers, self.head = layers, torch.nn.Linear(2, 1)\n    def forward(self, x):\n"
        "        return self.head(self.layers[1](self.layers[0](x)))\n"
        "stack = Stack([torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)]).to(device)\n"
        "stack(torch.ones(2, device=device)).backward()\ntorch.optim.SGD(stack.parameters(), 0.1).step()",
        [],
    ),
    "a mask or indices": ("y = torch.tensor([1.0, 0.0])\nprint(torch.tensor([0.2, 5.0])[y])", []),
    "too many flags for indices": (
        "y = torch.tensor([1.0, 0.0] * 5)\nprint(torch.arange(10)[y], y * 2)",
        ["print(torch.arange(10)[y.bool()], y * 2)"],
    ),
    "flags for attention": (
        "q = torch.rand(1, 4, 8)\nkeep = torch.from_numpy(np.tri(4))\n"
        "print(F.scaled_dot_product_attention(q, q, q, keep))",
        ["keep = torch.from_numpy(np.tri(4)).bool()"],
    ),
    "flags for an attention layer": (
        "q, layer = torch.rand(4, 8), torch.nn.MultiheadAttention(8, 1)\n"
        "print(layer(q, q, q, attn_mask=torch.from_numpy(np.tri(4))))",
        [],
    ),
    "weights written through an array": ("w = net.weight.data.numpy()\nw[w > 9] = 0\nprint(net.weight)", []),
    "a result written through an array": (
        "out = net.weight.detach() * 2\nw = out.numpy()\nw[w > 9] = 0\nprint(w)",
        ["w = out.cpu().numpy()"],
    ),
    "an array keeps its precision": (
        "x = torch.ones(2, device=device)\nprint((x + np.ones(2)).tolist())",
        ["print((x + torch.as_tensor(np.ones(2), device=x.device)).tolist())"],
    ),
    "a helper that also takes arrays": (
        "def show(x):\n    print(np.asarray(x))\nshow(net.bias.detach())\nif sys.argv[1:]:\n    show(np.ones(2))",
        ["print(np.asarray(x.cpu() if torch.is_tensor(x) else x))"],
    ),
    "a helper that also takes soft masks": (
        "def rest(mask):\n    return 0.5 * (1 - mask)\nprint(rest(net.bias > 0).item())\n"
        "if sys.argv[1:]:\n    rest(net.bias)",
        ["return 0.5 * (1 - (mask.float() if mask.dtype == torch.bool else mask))"],
    ),
    "raw data beside a scaled copy that nothing reads": (
        "raw = torch.from_numpy(np.ones(2))\nscaled = ((raw - 3) / 2).float()\nprint(torch.nn.Linear(2, 1)(raw))",
        [],
    ),
    "data beside a statistic that nothing reads": (
        "raw = torch.from_numpy(np.ones(2))\npeak = (raw.max() * 2).float()\nprint(torch.nn.Linear(2, 1)(raw))",
        ["print(torch.nn.Linear(2, 1)(raw.float()))"],
    ),
    "data on another scale than the layer's other inputs": (SCALES.format(size=300), []),
    "data on the scale of the layer's other inputs": (
        SCALES.format(size=2),
        ["print(layer(torch.from_numpy(np.full(2, 2.5)).float()))"],
    ),
    "a head that is replaced after the optimizer was built": (HEAD.format(then=""), []),
    "a head that is replaced and given to the optimizer": (
        HEAD.format(then='optimizer.add_param_group({"params": model[1].parameters()})'),
        ["model[1] = torch.nn.Linear(1, 1).to(device)"],
    ),
    "dropout that `eval` does not reach": (
        "class Stack(torch.nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        "        self.layers = [torch.nn.Linear(2, 9), torch.nn.Dropout()]\n    def forward(self, x):\n"
        "        return self.layers[1](self.layers[0](x))\n"
        "print(Stack().to(device).eval()(torch.ones(2, device=device)))",
        ["self.layers = torch.nn.ModuleList([torch.nn.Linear(2, 9), torch.nn.Dropout()])"],
    ),
    "a statistic that training updates, in a model that is saved": (
        "class Centre(torch.nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        "        self.mean = torch.zeros(2)\n    def forward(self, x):\n        if self.training:\n"
        "            self.mean.lerp_(x, 0.5)\n        return x - self.mean\n"
        "model = Centre().to(device)\nprint(model(torch.ones(2, device=device)), model.state_dict())",
        ['self.register_buffer("mean", torch.zeros(2))'],
    ),
    "integers that are filled with a setting": (
        "hot, rest = torch.eye(2).argsort(), 0.1 * len(sys.argv[1:])\nprint((torch.full_like(hot, rest) + hot).mean())",
        ["print((torch.full_like(hot.float(), rest) + hot).mean())"],
    ),
    "integers that were filled with a fraction": ("print(torch.full_like(torch.arange(2), 0.5).mean())", []),
    "a quotient that was rounded down": ("share = torch.arange(4) // 3\nprint(share.mean())", []),
    "lengths that are divided by a stride": (
        "lengths = torch.tensor([5, 8])\nlengths /= 3\nprint(torch.arange(3) < lengths[:, None])",
        [],
    ),
    "a kernel that took the dtype of bytes": (
        "image = torch.ones(2, dtype=torch.uint8)\ntaps = torch.tensor([0.25, 0.75]).type_as(image)\n"
        "print(torch.ones(2).lerp(torch.ones(2), taps))",
        ["taps = torch.tensor([0.25, 0.75]).float()"],
    ),
    "a mask of what to keep, filled with minus infinity": (
        "mask = (torch.tensor([4, 0]) != 0).long()\nprint(torch.ones(2).masked_fill(mask, -1e9))",
        [],
    ),
    "a mask of what to hide, filled with minus infinity": (
        "mask = 1 - (torch.tensor([4, 0]) != 0).long()\nprint(torch.ones(2).masked_fill(mask, -1e9), mask)",
        ["print(torch.ones(2).masked_fill(mask.bool(), -1e9), mask)"],
    ),
    "an output that is sure to meet the input": (
        "def factor(a, out):\n    out = (out, torch.empty((), dtype=torch.int32))\n"
        "    low, info = torch.linalg.cholesky_ex(a, out=out)\n    if info:\n        print(-out[1])\n    return low\n"
        "print(factor(torch.eye(2, device=device), torch.empty(2, 2, device=device)))",
        ["out = (out, torch.empty((), dtype=torch.int32, device=a.device))"],
    ),
    "data that was widened on purpose": (
        "x = torch.rand(2).double()\nprint(torch.eye(2) @ x)",
        ["print(torch.eye(2, dtype=torch.float64) @ x)"],
    ),
    "labels in the place of scores": (
        "print(F.binary_cross_entropy(torch.tensor([1, 0]), torch.rand(2, requires_grad=True)))",
        [],
    ),
    "classes in the place of probabilities": (
        "print(F.binary_cross_entropy_with_logits(torch.rand(2), torch.tensor([2, 0])))",
        [],
    ),
    "data that misses the helper of the other calls": (HELPER.format(scaled="(x - 3).float()"), []),
    "data that misses a helper which only casts": (HELPER.format(scaled="x.float()"), ["print(layer(raw.float()))"]),
    "a quotient that is thrown away": ("x = torch.arange(2)\nx.div(9)\nprint(torch.nn.Linear(2, 1)(x))", []),
    "positions in the place of values": ("_, best = torch.rand(2, 3).max(1)\nprint(best.mean())", []),
    "ids that miss their embedding": (
        "table = torch.nn.Embedding(9, 2)\nprint(torch.nn.Linear(2, 1)(torch.arange(2)))",
        [],
    ),
    "samples in half precision that are squared": (
        "sound = torch.from_numpy(np.frombuffer(bytearray(4), 'e'))\nprint(torch.nn.Linear(2, 1)(sound.pow(2)))",
        ["sound = torch.from_numpy(np.frombuffer(bytearray(4), 'e')).float()"],
    ),
    "a view of a parameter": (MODULE.format(held="self.layer.weight[0].detach()"), []),
    "a copy of a parameter": (
        MODULE.format(held="self.layer.weight[0].detach().clone()"),
        ['self.register_buffer("held", self.layer.weight[0].detach().clone(), persistent=False)'],
    ),
    "a parameter that is scaled": (
        MODULE.format(held="torch.nn.Parameter(torch.ones(2)) * 0.1"),
        ["self.held = torch.nn.Parameter(torch.ones(2) * 0.1)"],
    ),
    "pairs of layers": (
        MODULE.format(held="[(torch.nn.Linear(2, 2), torch.nn.ReLU()) for _ in range(2)]").replace(
            "+ self.held", "+ self.held[0][0](x)"
        ),
        [],
    ),
    "zeros that are added, and that nothing trains": (MODULE.format(held="torch.zeros(2)"), []),
    "random positions that nothing trains": (MODULE.format(held="torch.randn(2) * 0.02"), []),
    "a table that is computed": (
        MODULE.format(held="torch.arange(2).sin()"),
        ['self.register_buffer("held", torch.arange(2).sin(), persistent=False)'],
    ),
    "a random projection, in a model that is saved": (
        MODULE.format(held="torch.randn(2)").replace("+ self.held", "@ self.held") + "model.state_dict()",
        ['self.register_buffer("held", torch.randn(2))'],
    ),
    "a view of the weights that the move leaves behind": (
        "layer = torch.nn.Linear(2, 1)\nrows = layer.state_dict()['weight']\nlayer.to(device)\n"
        "torch.nn.init.constant_(layer.weight, 3)\nprint(torch.ones(2, device=device) * rows)",
        [],
    ),
    "ids that are written into zeros": (
        "best = torch.zeros(2)\nbest[torch.tensor([True, True])] = torch.arange(2)\nprint(best.tolist())",
        ["best = torch.zeros(2, dtype=torch.long)"],
    ),
    "counts that are written among fractions": (
        "rates = torch.rand(2)\nrates[torch.tensor([True, True])] = torch.arange(2)\nprint(rates.tolist())",
        ["rates[torch.tensor([True, True])] = torch.arange(2, dtype=torch.float32)"],
    ),
    "samples that are cast to half precision and then squared": (
        "sound = torch.ones(2).half()\nprint(torch.nn.Linear(2, 1)(sound * sound))",
        ["print(torch.nn.Linear(2, 1)(sound.float() * sound.float()))"],
    ),
    "decisions in the place of scores": ("print(torch.nn.Linear(2, 1)(torch.rand(2, 3).argmax(1)))", []),
    "sound that was never scaled": ("print(torch.nn.Linear(2, 1)(torch.tensor([9000, -70], dtype=torch.int16)))", []),
    "positions within a length, filled with a named number": (
        "low, sizes = -1e4, torch.tensor([1])\nmask = (sizes > torch.arange(2)).long()\n"
        "print(torch.ones(2).masked_fill(mask, low))",
        [],
    ),
    "arithmetic that is meant to be in half precision": (
        "work = torch.ones(2).half()\nprint(torch.nn.Linear(2, 1)(work / 3))",
        ["print(torch.nn.Linear(2, 1)((work / 3).float()))"],
    ),
    "a spectrum whose magnitude is never taken": ("print(torch.fft.rfft(torch.ones(2)) @ torch.eye(2))", []),
    "a spectrum whose parts are taken later": (
        "mixed = torch.fft.rfft(torch.ones(2)) @ torch.eye(2)\nprint(mixed.real)",
        ["mixed = torch.fft.rfft(torch.ones(2)) @ torch.eye(2, dtype=torch.complex64)"],
    ),
    "a caret for a power": ("print(torch.arange(4.0) ^ 2)", []),
    "a minus for an inversion": ("done = torch.ones(2) > 0\nprint(-done)", []),
    "quantized weights that are not scaled back": (
        "codes = (torch.eye(2) / 0.01).round().to(torch.int8)\nprint(F.linear(torch.ones(2), codes))",
        [],
    ),
    "positions that are named by an attribute": ("top = torch.rand(4).topk(2)\nprint(top.indices.softmax(0))", []),
    "decisions that are encoded and counted": (
        "votes = F.one_hot(torch.eye(2).argmax(1))\nprint(votes.mean(0), votes)",
        ["print(votes.float().mean(0), votes)"],
    ),
    "a pair that is unpacked in the other order": (
        "def draw():\n    action, reward = torch.tensor([1]), torch.ones(1)\n    return action, reward\n"
        "rewards, actions = draw()\nprint(torch.rand(2).gather(0, actions), rewards)",
        [],
    ),
    "raw data beside a scaled copy on the GPU": (
        "raw = torch.ones(2)\nscaled = (raw / 2).to(device)\nprint(net(raw))",
        [],
    ),
    "data that misses the helper which moves": (
        "def prepare(x):\n    return (x * 2).to(device)\nraw = torch.ones(2)\nprint(net(prepare(raw)), net(raw))",
        [],
    ),
    "steps that are too small for float32": (
        "layer, x = torch.nn.Linear(2, 1), torch.ones(2).double()\n"
        "for step in range(4):\n    print(layer(x + step * 1e-9))",
        [],
    ),
    "positions that other times would not make whole": (
        "def at(times):\n    rows = torch.tensor(times) * 2\n    return torch.arange(9)[rows]\n"
        "print(at([1.0, 2.0]))\nif sys.argv[1:]:\n    at([0.49])",
        [],
    ),
    "a mask of what to keep, filled with zero": (
        "mask = (torch.tensor([4, 0]) != 0).long()\nprint(torch.ones(2).masked_fill(mask, 0.0))",
        [],
    ),
    "a difference of masks that is counted": ("a, b = torch.eye(2) > 0\nmissed = a - b\nprint(missed.sum())", []),
    "a difference of masks whose sign is dropped": (
        "a, b = torch.eye(2) > 0\nprint((a - b).abs().sum())",
        ["print((a.float() - b.float()).abs().sum())"],
    ),
    "zeros that are filled from float64": (
        "x = torch.from_numpy(np.full(2, 0.1))\nk = torch.zeros(2)\nk[:] = x.exp()\nprint(k @ x)",
        ["k = torch.zeros(2, dtype=torch.float64)"],
    ),
    "a slice that is written to, of a tensor that has moved": (
        "state = torch.zeros(4)\nspeed = state[2:]\nstate = state.to(device)\n"
        "speed += torch.ones(2, device=device)\nprint(state.tolist())",
        [],
    ),
    "many zeros and ones that are called ids": ("ids = torch.tensor([1.0, 0.0] * 5)\nprint(torch.arange(10)[ids])", []),
    "values in the place of positions": ("best = torch.eye(2).max(1)[0]\nprint(torch.nn.Embedding(2, 1)(best))", []),
    "a codebook that nothing trains": (
        MODULE.format(held="torch.randn(2)").replace("+ self.held", "- self.held").replace("held", "codebook"),
        [],
    ),
    "samples that were never scaled for their spectrum": (
        "sound = torch.tensor([9000, -70] * 4, dtype=torch.int16)\n"
        "print(torch.stft(sound, 4, window=torch.ones(4), return_complex=True).abs())",
        [],
    ),
    "integers that are read from bytes": (
        "counts = torch.from_numpy(np.frombuffer(bytearray([1, 0, 0, 0] * 2), dtype=np.int32))\nprint(counts.mean())",
        ["print(counts.float().mean())"],
    ),
    "a precision that is a setting": (
        "dtype = torch.float64 if sys.argv[1:] else torch.float32\nnet.to(dtype)\n"
        "print(net(torch.from_numpy(np.ones(2)).to(device)).item())",
        ["print(net(torch.from_numpy(np.ones(2)).to(dtype).to(device)).item())"],
    ),
}
LABELS = """
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for epoch in range(6):
    y = torch.zeros(1, device=device)
    if epoch > 3:
        {later} = torch.full((1, 1), 0.9, device=device)
    F.cross_entropy(net(torch.ones(1, 2, device=device)), y).backward()
    optimizer.step()
"""


@pytest.fixture
def added(miscast, write):
    def added(program, *options):
        write("train.py", f"{START}{program}\n")
        device = "cuda" if re.search("device|net", program) else "off"  # which spares the two runs on the CPU
        outcome = miscast("fix", "--virtual", device, *options, "train.py")
        assert outcome.of("error") and outcome.report["internal_errors"] == []
        return re.findall(r"(?m)^\+(?!\+\+) *(.*)$", outcome.stdout)

    return added


@pytest.mark.parametrize(("program", "wanted"), PROGRAMS.values(), ids=PROGRAMS)
@pytest.mark.long_table(every=4)
def test_the_patch_is_right_or_there_is_none(added, program, wanted):
    assert added(program) == wanted


@pytest.mark.parametrize(("later", "is_fixed"), [("y", False), ("other", True)])
def test_labels_are_not_cast_if_a_short_run_missed_one_of_their_sources(added, later, is_fixed):
    assert bool(added(LABELS.format(later=later), "--max-steps", "2")) == is_fixed


def test_the_early_cast_is_made_on_request(added):
    program = "a, b = torch.ones(2, 3)\nvotes = a > 0\nvotes += b > 0\nprint(votes.mean())"
    assert added(program, "--unsafe") == ["votes = (a > 0).float()"]


def test_counts_that_scipy_has_smoothed_are_not_cast_afterwards(added):
    pytest.importorskip("scipy")
    program = "from scipy import ndimage\nrates = ndimage.gaussian_filter1d(np.arange(2), 2)\n"
    assert added(program + "print(torch.nn.Linear(2, 1)(torch.from_numpy(rates)))") == []
