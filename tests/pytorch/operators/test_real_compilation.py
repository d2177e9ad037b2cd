"""On real devices `torch.compile` compiles as it does under plain Python."""

import pytest
from support.commands import python

COUNTS_GRAPHS = """
    import numpy, torch
    from torch import nn
    def backend(graph, inputs):
        print(len(graph.graph.nodes))
        return graph
    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda context, values: values * 2)
        backward = staticmethod(lambda context, upstream: upstream * 2)
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.TransformerEncoderLayer(2, 1, 2, batch_first=True).eval()
        def forward(self, x):
            x = x + torch.from_numpy(numpy.ones(2, "f")) + torch.FloatTensor([1])
            return nn.Softmax(-1)(Twice.apply(self.encoder(x))).type(torch.DoubleTensor)
    x, model = torch.ones(1, 1, 2), Net()
    model.compile(backend=backend, fullgraph=True)
    print(model(x).dtype, model(x).shape)
    layer = torch.compile(nn.Linear(2, 1), backend=backend, fullgraph=True)
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    @torch.compile(backend=backend)
    def step(x):
        Twice.apply(layer(x)).sum().backward()
        optimizer.step()
    step(x)
    print(list(layer.state_dict()))
"""
FAULTY = """
    import torch
    layer = torch.nn.Linear(2, 2)
    @torch.compile(backend="eager")
    def forward(x):
        {before}
        return {operation}
    x = torch.ones(2, 2, dtype=torch.float64)
    print(forward(x).shape)
"""


def places(outcome):
    return [(each["rule"], each["location"]["line"], (each["origin"] or {}).get("line")) for each in outcome.findings]


def test_the_graphs_are_those_of_plain_python(write, tmp_path):
    write("train.py", COUNTS_GRAPHS)
    plain = python("train.py", cwd=tmp_path)
    watched = python("-m", "miscast", "run", "--virtual", "off", "train.py", cwd=tmp_path)
    assert plain.stdout.split()[0].isdigit()
    assert (watched.status, watched.stdout) == (0, plain.stdout), watched.stderr


@pytest.mark.parametrize(
    ("operation", "rule"), [("layer(x)", "dtype-mismatch"), ("x @ x.new_ones(3, 3)", "shape-mismatch")]
)
def test_a_fault_inside_is_explained(miscast, write, operation, rule):
    write("train.py", FAULTY.format(before="pass", operation=operation))
    outcome = miscast("run", "--virtual", "off", "train.py")
    assert (outcome.status, [place[:2] for place in places(outcome)]) == (1, [(rule, 6)])


def test_what_ran_before_a_graph_break_does_not_run_again(miscast, write):
    write("train.py", FAULTY.format(before="print('once')", operation="layer(x)"))
    outcome = miscast("run", "--virtual", "off", "train.py")
    assert (outcome.status, outcome.stdout) == (1, "once\n")


def test_keep_going_repairs_a_fault_inside_and_says_that_it_runs_eagerly(miscast, write):
    write("train.py", FAULTY.format(before="print('once')", operation="layer(x)"))
    outcome = miscast("run", "--virtual", "off", "--keep-going", "train.py")
    assert (outcome.stdout, places(outcome)) == ("once\ntorch.Size([2, 2])\n", [("dtype-mismatch", 6, 7)])
    assert "eagerly" in outcome.stderr


def test_what_compiled_code_returns_has_no_origin(miscast, write):
    program = """
        import torch
        layer = torch.nn.Linear(2, 2)
        wide = torch.compile(lambda x: layer(x).double(), backend="aot_eager")(torch.ones(2))
        wide.sum().backward()
        layer(wide.relu())
    """
    write("train.py", program)
    assert places(miscast("run", "--virtual", "off", "train.py")) == [("dtype-mismatch", 5, None)]
