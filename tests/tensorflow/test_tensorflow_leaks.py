"""TensorFlow's errors quote values freely, and reports do not."""

import pytest
from support.leaks import check_no_leak

LINES = "open('rows.csv', 'w').write(f'1.5,2\\n{text},3\\n')\n"
PROGRAMS = {
    "decode_csv in a pipeline": (
        LINES + "list(tf.data.TextLineDataset('rows.csv').map(lambda line: tf.io.decode_csv(line, [0.0, 0])))",
        "spec-mismatch",
    ),
    "decode_csv": ("tf.io.decode_csv(text + ',1', [0.0, 0])", "spec-mismatch"),
    "CsvDataset": (LINES + "list(tf.data.experimental.CsvDataset('rows.csv', [0.0, 0]))", "spec-mismatch"),
    "generator": ("list(tf.data.Dataset.from_generator(lambda: iter([text]), tf.float32))", "spec-mismatch"),
    "structure": ("list(tf.data.Dataset.from_generator(lambda: iter([(text, 1)]), (tf.string,) * 3))", "spec-mismatch"),
    "object array": ("tf.constant(np.array([1.5, text], dtype=object))", "object-array"),
    "operand": ("tf.ones(2) * tf.constant([text, text])", "dtype-mismatch"),
    "conversion": ("tf.convert_to_tensor(tf.constant([text]), tf.float32)", "unsupported-dtype"),
    "signature": (
        "tf.function(lambda x: x, input_signature=[tf.TensorSpec(None, tf.float32)])(tf.constant([text]))",
        "spec-mismatch",
    ),
    "fit": (
        "model = keras.Sequential([keras.layers.Dense(1)])\nmodel.compile(loss='mse')\n"
        "model.fit(np.array([[text]]), np.ones(1), verbose=0)",
        "object-array",
    ),
    "to_number": ("tf.strings.to_number(text)", None),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_text_from_the_data_is_in_no_report(miscast, tmp_path, name):
    source, rule = PROGRAMS[name]
    check_no_leak(miscast, tmp_path, "import keras, tensorflow as tf\n" + source, rule)


def test_the_offending_number_of_a_csv_field_is_shown(miscast, tmp_path):
    source = "import tensorflow as tf\ntf.io.decode_csv(text + ',2.5', ['', 0])"
    (finding,) = check_no_leak(miscast, tmp_path, source, "spec-mismatch").findings
    assert finding["message"] == "CSV column 1 is read as int32, but it holds `2.5`"
    assert finding["framework_message"].startswith("Field 1 in record 0 is not a valid int32: 2.5")
