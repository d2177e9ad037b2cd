def test_integers_are_cast_before_their_mean_is_taken(miscast, write):
    program = "import tensorflow as tf\nhits = tf.constant([1, 0])\nshare = tf.reduce_mean(hits)\n"
    write("train.py", program + "print(float(tf.constant(2.0) * share))\n")
    assert "+share = tf.reduce_mean(tf.cast(hits, tf.float32))" in miscast("fix", "train.py").stdout
