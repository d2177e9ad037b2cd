"""A dry run spares the collector what the opening imports made, and nothing that may come to hold a tensor."""

from support.commands import python

LARGE = "tables = [[number] for number in range(5000)]\n"
FROZEN = "import gc\ndef is_frozen(thing):\n    return not any(each is thing for each in gc.get_objects())\n"


def test_only_what_is_imported_at_the_top_and_before_any_model_is_frozen(miscast, write):
    for name in ("opening", "lazy", "late"):
        write(f"{name}.py", LARGE)
    write("frozen.py", FROZEN)
    write(
        "train.py",
        """
        import torch, opening
        from frozen import is_frozen
        def load():
            import lazy
            return lazy
        print(is_frozen(opening.tables), is_frozen(load().tables))
        model = torch.nn.Linear(1024, 1024)
        model.cycle = [model]
        import late, gc
        model.cuda()
        del model
        gc.collect()
        print(is_frozen(late.tables), torch.cuda.memory_allocated())
        """,
    )
    assert miscast("check", "train.py").stdout == "True False\nFalse 0\n"


def test_a_file_that_a_frozen_module_left_open_is_flushed(write, tmp_path):
    write("logs.py", f"{LARGE}out = open(1, 'w', closefd=False)\ndef log(text):\n    out.write(text)\n")
    write("train.py", "import logs\nlogs.log('the end')")
    assert python("-m", "miscast", "check", "train.py", cwd=tmp_path).stdout == "the end"
