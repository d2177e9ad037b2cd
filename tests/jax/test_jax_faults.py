from pathlib import Path

import pytest
from support.commands import python
from support.jax_programs import program
from support.marked import changed_lines, parse, programs_in

FOLDER = Path(__file__).with_name("programs")
FIXABLE = {each.name: each for each in programs_in(FOLDER) if each.patch == "patch"}
UNFIXABLE = {each.name: each for each in programs_in(FOLDER) if each.patch == "no patch"}
GROUPS = ("operands", "indices", "control_flow", "gradients", "devices")
# Where only a comparison shows the edit at the origin to be right, `run` offers a later one.
SHOWN_UNPROVEN = {"operand that a branch passes on": "print(jax.jit(clipped)(change.astype(jnp.float32), 1.0).sum())"}


def only_error(outcome, fault):
    error = fault.check_finding(outcome)
    assert (outcome.status, error["severity"], len(outcome.findings)) == (1, "error", 1), outcome.stderr
    return error


def added_lines(text, prefix):
    return [line.partition(prefix)[2].partition("  #")[0].strip() for line in text.splitlines() if prefix in line[:6]]


@pytest.mark.parametrize("name", FIXABLE)
def test_a_fault_is_traced_and_its_patch_is_shown(miscast, write, name):
    write("p.py", FIXABLE[name].source)
    outcome = miscast("run", "p.py")
    only_error(outcome, FIXABLE[name])
    assert added_lines(outcome.stderr, " + ") == [SHOWN_UNPROVEN.get(name, FIXABLE[name].added[0].strip())]


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.long_table(every=2)
def test_one_run_collects_every_fault_and_one_proves_the_patch(miscast, write, group):
    faults = list(parse((FOLDER / f"{group}.txt").read_text()))
    write("p.py", faults[0].prelude + "".join(fault.body for fault in faults))
    outcome = miscast("fix", "p.py")
    assert changed_lines(outcome.stdout, "+") == tuple(line for each in faults for line in each.added), outcome.stderr
    assert [finding["fix"]["proven"] for finding in outcome.findings] == [True] * len(faults)
    assert "run 3" not in outcome.stderr


@pytest.mark.parametrize("name", UNFIXABLE)
def test_a_fault_that_a_cast_would_hide_stops_the_run_and_gets_no_safe_patch(miscast, write, name):
    write("p.py", UNFIXABLE[name].source + "print('went on')\n")
    outcome = miscast("run", "--keep-going", "p.py")
    error = only_error(outcome, UNFIXABLE[name])
    assert not (error["fix"] and error["fix"]["safe"])
    assert outcome.stdout == "" and "not repaired" in outcome.stderr


def test_an_uncaught_error_is_explained_with_no_hooks(miscast, write):
    fault = FIXABLE["eager value that was reshaped"]
    write("p.py", fault.prelude + 'jax.config.update("jax_traceback_filtering", "off")\n' + fault.body)
    (error,) = miscast("run", "--no-track", "p.py").findings
    assert (error["got"], error["wanted"]) == ("int32", "float32")
    assert [error["origin"]["line"] - 1] == fault.lines_marked("origin")


def test_a_librarys_own_check_for_integers_is_traced(miscast, write):
    write("site-packages/losses-1.0.dist-info/RECORD", "losses.py,,")
    write(
        "site-packages/losses.py",
        """
        def cross_entropy(labels):
            raise TypeError(f"Input type must be an integer, got {labels.dtype}")
        """,
    )
    body = """
        import sys
        sys.path.append("site-packages")
        import losses
        labels = jnp.zeros(2)  # origin
        jax.jit(lambda y: losses.cross_entropy(y))(labels)  # fails
        """
    (fault,) = parse(program("## labels: dtype-mismatch, no patch", body))
    write("p.py", fault.source)
    outcome = miscast("run", "p.py")
    only_error(outcome, fault)
    assert "`cross_entropy` needs `y` to be int32" in outcome.stderr


def test_a_keras_layer_starts_its_loop_in_its_own_precision(write, tmp_path):
    write(
        "p.py",
        """
        import os
        os.environ["KERAS_BACKEND"] = "jax"
        import keras
        from keras import ops

        class Recurrence(keras.layers.Layer):
            def build(self, shape):
                self.mix = keras.layers.Dense(2, dtype="mixed_float16")
                self.mix.build(shape)

            def call(self, series):
                start = ops.zeros((1, 2))
                return ops.scan(lambda state, x: (self.mix(state + x), None), start, series)[0]

        Recurrence(dtype="mixed_float16")(ops.ones((3, 1, 2)))
        """,
    )
    outcome = python("-m", "miscast", "run", "p.py", cwd=tmp_path)
    assert "error[dtype-mismatch]: `self.mix(state + x)` is float16, but `start` is float32" in outcome.stderr
    assert added_lines(outcome.stderr, " + ") == ["start = ops.zeros((1, 2), dtype=series.dtype)"]
    assert "--> p.py:13" in outcome.stderr and "x1b" not in outcome.stderr


def test_an_edit_that_changes_another_result_gives_way_to_one_at_the_use(miscast, write):
    readers = "counts.ravel()\nglobals()['counts'].tolist()\n"  # the source shows only the one that does not mind
    write("p.py", program("counts = jnp.array([7, 9])\nlax.add(counts, jnp.ones(2))\n", readers))
    outcome = miscast("fix", "p.py")
    assert added_lines(outcome.stdout, "+")[1:] == ["lax.add(counts.astype(jnp.float32), jnp.ones(2))"]
    assert "int32 becomes float32" in outcome.stderr and "same 1 value as the reference" in outcome.stderr


def test_a_count_that_is_halved_may_want_floor_division_and_gets_no_safe_patch(miscast, write):
    write("p.py", "import jax\nprint(jax.lax.while_loop(lambda n: n > 1, lambda n: n / 2, jax.numpy.int32(5)))\n")
    outcome = miscast("fix", "p.py")
    assert (outcome.stdout, outcome.status) == ("", 1)
    assert "divide with `//`" in outcome.stderr


def test_flags_that_a_loop_inverts_are_not_made_integers(miscast, write):
    body = "def step(done, ends):\n    return done | ends, jnp.where(~done, 1.0, 0.0)\n"
    write("p.py", program(body, "print(lax.scan(step, jnp.zeros(2, bool), jnp.eye(2, dtype=int)))\n"))
    outcome = miscast("fix", "p.py")
    assert (outcome.stdout, outcome.status) == ("", 1)
    assert "`~done` would give -1 and -2" in outcome.stderr
