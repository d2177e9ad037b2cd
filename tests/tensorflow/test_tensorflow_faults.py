"""Each mechanism is found at its line, traced to its origin, and given the patch that its program lists."""

from pathlib import Path

import pytest
from support.marked import programs_in
from support.watched_parts import check_parts

PROGRAMS = programs_in(Path(__file__).with_name("programs"))


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
@pytest.mark.long_table(every=3)
def test_marked_program(program, miscast, tmp_path):
    program.check(miscast, tmp_path)


def test_bad_values(miscast, tmp_path):
    check_parts(miscast, tmp_path, (Path(__file__).parent / "parts/values.txt").read_text())


def test_integers_that_are_no_weights_are_not_cast_for_a_product(miscast, write):
    program = """
        import tensorflow as tf
        alpha, labels = tf.constant([0, 255], tf.uint8), tf.constant([0, 2])
        print(alpha * tf.constant([0.5, 0.25]))
        print(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, tf.ones((2, 3))) * labels)
    """
    write("p.py", program)
    outcome = miscast("fix", "p.py")
    assert (outcome.stdout, outcome.status) == ("", 1)
    assert "this mask runs up to 255" in outcome.stderr and "the loss's own class labels" in outcome.stderr
