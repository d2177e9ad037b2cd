"""Going on past faults, short passes, and the files that a trial must not cost the user."""

import pytest
from support.folders import snapshot

PRELUDE = "import keras\nimport numpy as np\nimport tensorflow as tf\n"


def program(write, text):
    path = write("program.py", text)
    path.write_text(PRELUDE + path.read_text())


def test_keep_going_shows_every_fault_and_keeps_gradients(miscast, write):
    program(
        write,
        """
        weights = tf.Variable([[2.0]])
        rows = tf.constant(np.array([[3.0]]))
        for _ in range(3):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(rows @ weights)
        print(tape.gradient(loss, weights).numpy().item())

        @tf.function
        def total(values):
            found = 0
            for value in values:
                found += value
            return tf.cond(found > 0, lambda: found, lambda: tf.constant(0, tf.int64))
        print(total(tf.constant([0.5, 0.25])).numpy())

        tf.data.Dataset.range(3).save("saved")
        print([int(each) for each in tf.data.Dataset.load("saved", tf.TensorSpec((), tf.int32))])
        halves = tf.data.Dataset.range(2).map(lambda n: tf.numpy_function(lambda m: m / 2, [n], tf.float32))
        print([float(each) for each in halves])
        """,
    )
    outcome = miscast("run", "--keep-going", "program.py")
    assert outcome.stdout.splitlines() == ["3.0", "0.75", "[0, 1, 2]", "[0.0, 0.5]"], outcome.stderr
    assert [each["location"]["line"] for each in outcome.findings] == [8, 15, 16, 20, 21]
    assert [each["count"] for each in outcome.findings][::4] == [3, 2]
    assert (outcome.status, outcome.report["internal_errors"]) == (1, [])


def test_a_loop_with_side_effects_is_not_traced_again(miscast, write):
    program(
        write,
        """
        @tf.function
        def total(values):
            found = 0
            for value in values:
                print("traced")
                found = value
            return found
        total(tf.constant([0.5, 0.25]))
        """,
    )
    outcome = miscast("run", "--keep-going", "program.py")
    assert (outcome.stdout, [each["rule"] for each in outcome.findings]) == ("traced\n", ["dtype-mismatch"])
    assert "has side effects" in outcome.stderr


def test_keep_going_refuses_to_truncate(miscast, write):
    program(write, "tf.gather([1.0, 2.0], tf.constant([0.7]))\nprint('went on')")
    outcome = miscast("run", "--keep-going", "program.py")
    assert outcome.stdout == ""
    assert "fractions such as 0.7" in outcome.stderr


def test_a_saved_dataset_is_told_by_its_keys(miscast, write):
    program(
        write,
        """
        tf.data.Dataset.from_tensors({"words": np.int64(1), "kept": np.int64(0), "stars": 0.5}).save("saved")
        spec = {
            "words": tf.TensorSpec((), tf.int32),
            "kept": tf.TensorSpec((), tf.int32),
            "stars": tf.TensorSpec((), tf.float32),
        }
        list(tf.data.Dataset.load("saved", spec))
        """,
    )
    outcome = miscast("run", "program.py")
    [finding] = outcome.findings
    assert (
        finding["message"] == "`element_spec` declares `kept` and `words` as int32, but the saved dataset holds int64"
    )
    assert (finding["kind"], finding["got"], finding["wanted"]) == ("spec", "int64", "int32")
    assert "['words'] is declared int32, stored int64" in outcome.stderr
    assert 'calls `kept` "component 0"' in outcome.stderr


def test_an_operand_in_generated_code_has_its_own_columns(miscast, write):
    program(write, "@tf.function\ndef f(é, b):\n    return abs(é) + tf.abs(b) * 2\nf(tf.ones(1), tf.ones(1, tf.int32))")
    outcome = miscast("run", "program.py")
    location = outcome.findings[0]["location"]
    assert (location["file"], location["line"], location["column"]) == ("program.py", 6, 12)
    assert "`abs(é)` is float32, but `tf.abs(b) * 2` is int32" in outcome.stderr


def test_errors_of_other_kinds_do_not_show_our_frames(miscast, write):
    program(write, "tf.function(lambda i: tf.range(0, 3, i))(tf.constant(0))")
    outcome = miscast("run", "program.py")
    assert (outcome.status, outcome.findings) == (1, [])
    assert "Requires delta != 0" in outcome.stderr
    assert "frameworks/" not in outcome.stderr


def test_hooks_take_every_call_that_tensorflow_takes(miscast, write):
    program(
        write,
        """
        total = tf.Variable(0.0)
        total.assign(5.0, name="start")
        total.assign_add(delta=2.0, name="up")
        total.assign_sub(1.0, name="down")
        print(float(total), float(tf.compat.v1.assign(total, 9.0)))
        table = np.array([10, 20], np.int64)  # a built-in method's `__module__` is None
        looked_up = tf.data.Dataset.range(2).map(lambda at: tf.numpy_function(table.take, [at], tf.int64))
        print([int(each) for each in looked_up])
        """,
    )
    outcome = miscast("run", "program.py")
    assert outcome.stdout.splitlines() == ["6.0 9.0", "[10, 20]"], outcome.stderr
    assert (outcome.status, outcome.findings) == (0, [])


def test_max_batches_ends_every_pass(miscast, write):
    program(
        write,
        """
        data = tf.data.Dataset.range(100)
        def length(batches):
            count = 0
            for _ in batches:
                count += 1
            return count
        print([length(data) for _ in range(2)], length(data.as_numpy_iterator()))
        print(len([_ for _ in data]))  # rows that are gathered may be laid beside those of `predict`
        print(sum(1 for _ in data.repeat()))
        endless = iter(data.repeat())
        print([int(next(endless)) for _ in range(4)])

        @tf.function
        def count(data):
            total = 0
            for _ in data:
                total += 1
            return total
        print(int(count(data)))

        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        rows = np.ones((100, 1), "float32")
        model.fit(rows, rows, batch_size=5, epochs=3, validation_data=(rows, rows), verbose=0)
        print(int(model.optimizer.iterations), len(model.predict(rows, batch_size=5, verbose=0)))
        model.fit(tf.data.Dataset.from_tensor_slices((rows, rows)).batch(5).filter(lambda x, y: True), verbose=0)
        print(int(model.optimizer.iterations))
        """,
    )
    outcome = miscast("run", "--max-batches", "2", "program.py")
    assert outcome.stdout.splitlines() == ["[2, 2] 2", "100", "2", "[0, 1, 2, 3]", "2", "6 100", "8"], outcome.stderr
    assert outcome.findings == []


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_trial_reads_back_its_saved_models_and_changes_no_file(miscast, write, tmp_path, is_absolute):
    program(
        write,
        """
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        noise = np.random.default_rng().normal(size=3)
        module = tf.Module()
        module.weights = tf.Variable(noise)
        model.set_weights([noise[:2, None], noise[2:]])
        model.save("out/model.keras")
        model.save("out/model.h5")
        model.save_weights("out/model.weights.h5")
        tf.saved_model.save(module, "out/saved_model")
        checkpoint = tf.train.Checkpoint(module)
        checkpoint.write("out/plain")
        manager = tf.train.CheckpointManager(checkpoint, "out/managed", max_to_keep=1)
        checkpoint.restore(manager.latest_checkpoint)
        module.weights.assign(noise)
        manager.save()
        tf.data.Dataset.from_tensor_slices(noise).save("out/data")
        with tf.io.TFRecordWriter("out/data.tfrecord") as writer:
            writer.write(noise.tobytes())
        tf.io.write_file("out/note", str(noise))
        with tf.summary.create_file_writer("out/logs/new").as_default():
            tf.summary.write("loss", 1.0, step=1)
        assert (keras.saving.load_model("out/model.keras").get_weights()[1] == model.get_weights()[1]).all()
        assert (tf.saved_model.load("out/saved_model").weights.numpy() == noise).all()
        module.weights.assign_sub(noise)
        checkpoint.restore(tf.train.latest_checkpoint("out/managed"))
        assert (module.weights.numpy() == noise).all()
        assert next(iter(tf.data.Dataset.load("out/data"))) == noise[0]
        assert next(iter(tf.data.TFRecordDataset("out/data.tfrecord"))) == noise.tobytes()
        assert tf.io.read_file("out/note") == str(noise) and tf.io.gfile.glob("out/no*") == ["out/note"]
        tf.io.gfile.rmtree("out/saved_model")
        assert not tf.io.gfile.exists("out/saved_model")
        tf.saved_model.save(tf.Module(), "out/saved_model")
        """.replace('"out/', f'"{tmp_path}/out/' if is_absolute else '"out/'),
    )
    (tmp_path / "out").mkdir()
    assert miscast("run", "program.py").status == 0
    before = snapshot(tmp_path)
    outcome = miscast("run", "--max-batches", "1", "program.py")
    assert (outcome.status, outcome.report["unchecked"]) == (0, []), outcome.stderr
    assert snapshot(tmp_path) == before


def test_advice_about_shapes_names_functions_of_tensorflow(miscast, write):
    program(write, "tf.concat([tf.ones(3), tf.ones((3, 1))], 0)")
    outcome = miscast("run", "program.py")
    assert [each["rule"] for each in outcome.findings] == ["shape-mismatch"]
    assert "add it with `expand_dims`" in outcome.stderr


def test_keep_going_repairs_assignments_and_branches_that_return_none(miscast, write):
    program(
        write,
        """
        total = tf.Variable(0.0)
        total.assign_add(tf.constant(2))
        choose = tf.function(lambda flag: tf.cond(flag, lambda: (None, tf.constant(1)), lambda: (None, total / 4)))
        print(float(total), float(choose(tf.constant(True))[1]))
        """,
    )
    outcome = miscast("run", "--keep-going", "program.py")
    assert (outcome.stdout, len(outcome.findings)) == ("2.0 1.0\n", 2), outcome.stderr


def test_keep_going_refuses_a_later_result_that_would_wrap(miscast, write):
    program(
        write,
        """
        ids = tf.data.Dataset.from_tensor_slices(np.array([1, 2**40]))
        for each in ids.map(lambda n: tf.numpy_function(lambda m: m, [n], tf.int32)):
            print(int(each))
        """,
    )
    outcome = miscast("run", "--keep-going", "program.py")
    assert outcome.stdout == "1\n" and "beyond the range of int32" in outcome.stderr


@pytest.mark.parametrize(
    "failing",
    [
        "tf.math.floordiv(tf.ones(2, tf.int32), np.zeros(2, np.int64))",
        "tf.Variable(tf.zeros(3)).assign(np.zeros(5))",
        "keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]).predict(np.ones(4), verbose=0), square(3)",
        "with suppress(ValueError): keras.Model(x := keras.Input((1,)), x * 2).predict(np.ones((4, 2)))\nsquare(3)",
    ],
)
def test_data_that_was_converted_is_not_blamed_for_another_error(miscast, write, failing):
    square = "def square(size):\n    layer = keras.layers.Dense(2)\n    layer(layer(np.ones((1, size))))"
    program(write, f"from contextlib import suppress\n{square}\n{failing}")
    outcome = miscast("run", "--keep-going", "program.py")
    rules = [each["rule"] for each in outcome.findings]
    assert (outcome.status, rules) == (1, ["shape-mismatch"] * ("square" in failing)), outcome.stderr


def test_max_batches_leaves_windows_whole(miscast, write):
    program(write, "print([len(list(window)) for window in tf.data.Dataset.range(20).window(4)])")
    assert miscast("run", "--max-batches", "2", "program.py").stdout == "[4, 4]\n"


def test_max_batches_starts_every_epoch_afresh_despite_steps_per_epoch(miscast, write):
    program(
        write,
        """
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(np.ones((4, 1)), np.ones(4), batch_size=1, steps_per_epoch=4, epochs=4, verbose=0)
        print(int(model.optimizer.iterations))
        """,
    )
    assert miscast("run", "--max-batches", "2", "program.py").stdout == "8\n"


def test_the_real_part_of_a_complex_number_is_not_taken_for_whole(miscast, write):
    program(
        write,
        """
        @tf.function(input_signature=[tf.TensorSpec([1], tf.complex64)])
        def pick(where):
            return tf.gather([1.0, 2.0], tf.cast(where, tf.float32))
        print(pick.get_concrete_function())
        """,
    )
    outcome = miscast("run", "--keep-going", "program.py")
    assert outcome.stdout == "" and "not known to be whole" in outcome.stderr


def test_keep_going_joins_datasets_unless_their_scales_may_differ(miscast, write):
    program(
        write,
        """
        first = tf.data.Dataset.from_tensor_slices({"id": np.arange(1), "row": tf.ones(1)})
        second = tf.data.Dataset.from_tensor_slices({"id": [7], "row": np.zeros(1)})
        print([(int(each["id"]), each["row"].dtype.name) for each in first.concatenate(second)])
        tf.data.Dataset.from_tensors(0.5).concatenate(tf.data.Dataset.from_tensors(np.uint8(255)))
        print("not reached")
        """,
    )
    outcome = miscast("run", "--keep-going", "program.py")
    assert outcome.stdout.splitlines() == ["[(0, 'float32'), (7, 'float32')]"], outcome.stderr
    assert [each["got"] for each in outcome.findings] == ["int32", "float64", "uint8"]


def test_a_python_float_is_named_beside_the_integers_that_it_meets(miscast, write):
    program(write, "counts, floor = tf.constant([1, 4]), 2.5\ntf.maximum(counts, floor)\n")
    [finding] = miscast("run", "program.py").findings
    assert finding["message"] == "`floor` is float32, but `counts` is int32"


FIT = "model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]); model.compile('sgd', 'mse')\n"


@pytest.mark.parametrize(
    ("body", "is_cut"),
    [
        ("list(tf.data.Dataset.range(2))", False),
        ("list(tf.data.Dataset.range(3))", True),
        ("next(iter(tf.data.Dataset.range(9)))", False),
        ("tf.function(lambda rows: next(rows))(iter(tf.data.Dataset.range(9)))", True),
        (FIT + "model.fit(np.ones((4, 1)), np.ones(4), batch_size=2, verbose=0)", False),
        (FIT + "model.fit(np.ones((5, 1)), np.ones(5), batch_size=2, verbose=0)", True),
    ],
)
def test_max_batches_says_when_it_cut_nothing(miscast, write, body, is_cut):
    program(write, body)
    outcome = miscast("run", "--max-batches", "2", "program.py")
    assert (outcome.status, "--max-batches cut nothing" in outcome.stderr) == (0, not is_cut), outcome.stderr


def test_a_shape_that_max_batches_changed_is_no_finding(miscast, write):
    short = "tf.concat(list(tf.data.Dataset.from_tensor_slices(tf.ones((50, 1))).batch(5)), 0)"
    program(write, f"{FIT}{short} - tf.ones((50, 1))")
    outcome = miscast("run", "--max-batches", "2", "program.py")
    assert outcome.findings == [] and "--max-batches is probably the cause" in outcome.stderr


def test_converted_functions_and_generators_count_as_reached(miscast, write):
    program(
        write,
        """
        @tf.function
        def double(x):
            return tf.multiply(x, 2)
        def rows():
            while True:
                yield tf.ones(())
        def never():
            return tf.ones(())
        for row in tf.data.Dataset.from_generator(rows, output_signature=tf.TensorSpec(())):
            double(row)
        """,
    )
    outcome = miscast("run", "--max-batches", "2", "program.py")
    assert [place["function"] for place in outcome.report["unreached"]] == ["never"]


@pytest.mark.parametrize(
    "fault", ["tf.ones(2) + tf.ones(2, tf.int32)", "jax.lax.add(jax.numpy.ones(2), jax.numpy.ones(2, int))"]
)
def test_an_error_that_is_kept_and_raised_later_is_judged(miscast, write, fault):
    program(write, f"import jax\ntry:\n    {fault}\nexcept Exception as error:\n    last = error\nraise last")
    outcome = miscast("run", "--keep-going", "program.py")
    assert [(each["rule"], each["repaired"]) for each in outcome.findings] == [("dtype-mismatch", False)]


def test_an_error_in_a_traced_function_has_the_frames_that_tensorflow_leaves_it(miscast, write):
    program(
        write,
        """
        import os, traceback

        @tf.function
        def refuse(x):
            raise KeyError("no")

        for switch in (tf.debugging.enable_traceback_filtering, tf.debugging.disable_traceback_filtering):
            switch()
            try:
                refuse(tf.ones(1))
            except KeyError as error:
                files = {os.path.basename(frame.filename) for frame in traceback.extract_tb(error.__traceback__)}
                print("polymorphic_function.py" in files)
        """,
    )
    assert miscast("run", "program.py").stdout.split() == ["False", "True"]
