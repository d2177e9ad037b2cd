"""The engine with the real adapter and rules."""


def test_two_faults_with_one_origin_get_one_fix(miscast, write):
    program = """
        import copy
        import torch

        model = torch.nn.Linear(2, 2)
        average = copy.deepcopy(model)
        model.cuda()
        for slow, fast in zip(average.parameters(), model.parameters()):
            slow.data.lerp_(fast.data, 0.1)
        print(average(torch.ones(2).cuda()).shape)
    """
    script = write("train.py", program)
    outcome = miscast("fix", "--write", "train.py")
    assert outcome.status == 0, outcome.stderr
    assert sum(line.startswith("+") for line in outcome.stdout.splitlines()[2:]) == 1
    assert miscast("run", script).of("error", "warning") == []


def test_a_portable_script_is_fixed_in_four_runs_and_keeps_its_checkpoint(miscast, write):
    program = """
        import torch

        device = "cuda" if torch.cuda.is_available() else "cpu"
        model = torch.nn.Linear(2, 2).to(device)
        inputs = torch.ones(3, 2)
        model(inputs)
        torch.save(model.state_dict(), "best.pt")
    """
    script, checkpoint = write("train.py", program), write("best.pt", "trained")
    outcome = miscast("fix", "--write", "train.py")
    assert (outcome.status, outcome.stderr.count("miscast: run "), checkpoint.read_text()) == (0, 4, "trained")
    assert "inputs = torch.ones(3, 2, device=device)" in script.read_text()


def test_a_cured_fault_is_not_said_to_be_unrepaired(miscast, write):
    write("train.py", "import torch\nx = torch.ones(2).half()\nx.masked_fill(x > 0, -1e9)\n")
    assert "not repaired" in miscast("run", "--keep-going", "train.py").stderr
    outcome = miscast("fix", "train.py")
    assert "gone with the patch" in outcome.stderr and "not repaired" not in outcome.stderr
