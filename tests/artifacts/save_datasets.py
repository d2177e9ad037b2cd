"""Saves datasets with the real TensorFlow, and records what it says of them. Run once, in a process of its own."""

import collections
import json
import os
import random
import sys

import tensorflow as tf

from miscast.artifacts.tfdata import read_saved_dataset

DTYPES = ["float16", "bfloat16", "float32", "float64", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]
DTYPES += ["uint64", "bool", "string", "complex64", "complex128"]
KEYS = ["a", "B", "y", "9", "10", "input_ids", "größe", 'say "hi"', "a b", "back\\slash"]
Pair = collections.namedtuple("Pair", ["z", "a"])


def random_value(chance, depth):
    kind = chance.choice(["dense"] * 3 + ["ragged", "sparse"] + ["tuple", "dict", "pair"] * depth)
    if kind == "tuple":
        return (*(random_value(chance, depth - 1) for _ in range(chance.randint(1, 3))), *[None] * chance.randint(0, 1))
    if kind == "dict":
        return {key: random_value(chance, depth - 1) for key in chance.sample(KEYS, chance.randint(1, 4))}
    if kind == "pair":
        return Pair(random_value(chance, depth - 1), random_value(chance, depth - 1))
    if kind == "ragged":
        return tf.ragged.constant([[1, 2], [3]], row_splits_dtype=chance.choice([tf.int32, tf.int64]))
    if kind == "sparse":
        return tf.sparse.from_dense([[0.0, 1.0]])
    return tf.zeros([chance.randint(0, 4) for _ in range(chance.randint(0, 3))], chance.choice(DTYPES))


def save(dataset, name, compression=None, **options):
    dataset.save(name, compression=compression, **options)
    spec = eval(read_saved_dataset(name).element_spec, {"tf": tf, "collections": collections})
    leaves = zip(
        tf.__internal__.nest.yield_flat_paths(dataset.element_spec), tf.nest.flatten(dataset.element_spec), strict=True
    )
    return {
        "components": [
            [path, leaf.dtype.name, leaf.shape.as_list()] for path, leaf in leaves if hasattr(leaf, "dtype")
        ],
        "compression": compression,
        "count": sum(1 for _ in dataset),
        "count_with_pasted_spec": sum(1 for _ in tf.data.Dataset.load(name, spec, compression)),
        "pasted_spec_is_equal": spec == dataset.element_spec,
    }


def main():
    os.chdir(sys.argv[1])
    truths = {}
    for seed in range(20):
        chance = random.Random(seed)
        dataset = tf.data.Dataset.from_tensors(random_value(chance, 3)).repeat(chance.randint(1, 3))
        truths[f"random-{seed}"] = save(dataset, f"random-{seed}", chance.choice([None, "GZIP", "SNAPPY"]))
    tokens = tf.data.Dataset.from_tensor_slices(({"ids": tf.ones((5, 3), "int64"), "Mask": tf.ones((5, 3))}, range(5)))
    images = tf.data.Dataset.from_tensors((tf.reshape(tf.range(9000) % 50, (90, 100)), 1)).repeat(600)
    for compression in (None, "GZIP", "SNAPPY"):
        truths[f"batches-{compression}"] = save(tokens.batch(2), f"batches-{compression}", compression)
        truths[f"long-{compression}"] = save(images, f"long-{compression}", compression)
    truths["empty"] = save(tokens.take(0), "empty")
    truths["sharded"] = save(tf.data.Dataset.range(40), "sharded", shard_func=lambda number: number % 7 + 3)
    images.take(1).save("twice", compression="GZIP")
    truths["twice"] = save(tokens, "twice")
    for name, dataset, shards in (("short", tokens, 2), ("long", images, 1), ("spread", tokens, 5)):
        numbered = dataset.enumerate().snapshot(f"snapshot-{name}", shard_func=lambda n, _, shards=shards: n % shards)
        list(numbered)
    json.dump(truths, sys.stdout)


if __name__ == "__main__":
    main()
