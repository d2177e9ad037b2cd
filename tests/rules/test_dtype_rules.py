import pytest
from support.evidence import Judged

from miscast.model import facts
from miscast.model.operands import Damage, Operand, Role, Values
from miscast.model.origins import How
from miscast.model.verdicts import Conversion, Repair

WEIGHT = Operand("weight", "float32", device="cpu", role=Role.WEIGHT)


def test_float64_data_is_converted_where_it_becomes_a_tensor(call_in):
    call = call_in("batch = torch.tensor(rows)\nmodel(batch)\n", "model(batch)")
    batch = call.operand("batch", "float64", made="torch.tensor(rows)", how=How.CONVERTED, values=Values(0, 1, 0.5))
    judged = call.judge(facts.DtypeFault(), batch, WEIGHT)
    edit = "batch = torch.tensor(rows, dtype=torch.float32)"
    assert judged == Judged("dtype-mismatch", "batch", "torch.tensor(rows)", "float64", "float32", edit)
    assert judged.verdict.repair == Repair((Conversion(0, "float32"),))


@pytest.mark.parametrize(
    ("framework", "made", "edit"),
    [
        ("tensorflow", "tf.ones(3, tf.float16)", "x = tf.ones(3, tf.float32)"),
        ("jax", "jnp.ones(3, dtype=jnp.float16)", "x = jnp.ones(3, dtype=jnp.float32)"),
    ],
)
def test_an_edit_is_spelled_as_the_framework_spells_it(call_in, framework, made, edit):
    call = call_in(f"x = {made}\nmodel(x)\n", "model(x)")
    judged = call.judge(facts.DtypeFault(), call.operand("x", "float16", made=made), WEIGHT, framework=framework)
    assert judged == Judged("dtype-mismatch", "x", made, "float16", "float32", edit)


def float_labels(call_in, values):
    call = call_in("labels = torch.Tensor(classes)\nnll_loss(scores, labels)\n", "nll_loss(scores, labels)")
    made = {"made": "torch.Tensor(classes)", "how": How.CONVERTED}
    labels = call.operand("labels", "float32", role=Role.INDEX, values=values, **made)
    return call.judge(facts.DtypeFault(), call.operand("scores", "float32"), labels)


def test_whole_labels_become_integers(call_in):
    edit = "labels = torch.LongTensor(classes)"
    judged = float_labels(call_in, Values(0, 9))
    assert judged == Judged("dtype-mismatch", "labels", "torch.Tensor(classes)", "float32", "int64", edit)
    assert judged.verdict.finding.best_fix.safe


@pytest.mark.parametrize("values", [Values(0, 9, 2.5), None])
def test_labels_that_may_hold_fractions_get_no_repair_and_no_safe_edit(call_in, values):
    verdict = float_labels(call_in, values).verdict
    assert verdict.repair is None
    assert not any(fix.safe for fix in verdict.finding.fixes)


def test_flags_are_cast_for_a_mean(call_in):
    call = call_in("correct = guesses.eq(labels)\ncorrect.mean()\n", "correct.mean()")
    correct = call.operand("correct", "bool", made="guesses.eq(labels)", how=How.COMPUTED, values=Values(0, 1))
    judged = call.judge(facts.DtypeFault(), correct)
    edit = "correct.float().mean()"
    assert judged == Judged("unsupported-dtype", "correct", "guesses.eq(labels)", "bool", "float32", edit)


def test_float64_is_narrowed_for_mps(call_in):
    call = call_in("batch = torch.tensor(rows)\nbatch.to('mps')\n", "batch.to('mps')")
    batch = call.operand("batch", "float64", made="torch.tensor(rows)", how=How.CONVERTED, values=Values(0, 1, 0.5))
    edit = "batch = torch.tensor(rows, dtype=torch.float32)"
    judged = call.judge(facts.NoFloat64(), batch)
    assert judged == Judged("unsupported-dtype", "batch", "torch.tensor(rows)", "float64", "float32", edit)


def test_a_gradient_scaler_refuses_a_half_model(call_in):
    call = call_in("model.half()\nscaler.step(optimizer)\n", "scaler.step(optimizer)")
    weight = call.operand(None, "float16", "cuda:0", made="model.half()", how=How.CAST, role=Role.WEIGHT)
    judged = call.judge(facts.AutocastUnsafe(), weight, message="Attempting to unscale FP16 gradients.")
    assert judged == Judged("autocast-unsafe", "scaler.step(optimizer)", "model.half()", "float16", "float32")


def test_a_masking_constant_follows_the_dtype(call_in):
    call = call_in("scores = logits.half()\nscores.masked_fill(padding, -1e9)\n", "scores.masked_fill(padding, -1e9)")
    judged = call.judge(facts.ScalarOverflow(), call.operand("scores", "float16", made="logits.half()", how=How.CAST))
    edit = "scores.masked_fill(padding, torch.finfo(scores.dtype).min)"
    assert judged == Judged("scalar-overflow", "scores", "logits.half()", "float16", None, edit)


def test_an_array_becomes_a_tensor(call_in):
    call = call_in("rows = np.ones(3)\nrows.cuda()\n", "rows.cuda()")
    judged = call.judge(facts.NotATensor(), call.operand("rows", "float64", container="array", parameter="self"))
    assert judged == Judged("not-a-tensor", "rows", "np.ones(3)", "ndarray", "tensor", "torch.as_tensor(rows).cuda()")


def test_a_list_of_tensors_is_moved_one_by_one(call_in):
    call = call_in("batch = [x, y]\nbatch.cuda()\n", "batch.cuda()")
    judged = call.judge(facts.NotATensor("tensors"), call.operand("batch", "list", container="list", parameter="self"))
    assert judged == Judged("not-a-tensor", "batch", "[x, y]", "list", "tensor", "[item.cuda() for item in batch]")


@pytest.mark.parametrize(
    ("holds", "wanted", "edit"),
    [
        ("numbers", "float32", "rows = table.to_numpy(dtype=np.float32)"),
        ("integers", "int64", "rows = table.to_numpy(dtype=np.int64)"),
        ("text", "float32", None),
    ],
)
def test_an_array_of_objects_gets_the_dtype_that_its_elements_fit(call_in, holds, wanted, edit):
    call = call_in("rows = table.values\ntorch.from_numpy(rows)\n", "torch.from_numpy(rows)")
    judged = call.judge(facts.ObjectArray(holds), call.operand("rows", "object", container="array"))
    assert judged == Judged("object-array", "rows", "table.values", "object", wanted, edit)


def test_a_float64_model_on_a_gpu_is_noted(call_in):
    call = call_in("model.double()\nmodel.cuda()\n", "model.cuda()")
    weight = call.operand(None, "float64", "cuda:0", made="model.double()", how=How.CAST)
    judged = call.judge(facts.Float64OnGpu(), weight)
    assert judged == Judged("float64-on-gpu", None, "model.double()", "float64", "float32")
    assert judged.verdict.finding.severity == "note"


def wrapped(call_in, statement):
    call = call_in(f"image = pixels.byte()\n{statement}\n", "image + 20")
    image = call.operand("image", "uint8", made="pixels.byte()", how=How.CAST)
    return call.judge(facts.Wrapped(270), image, operation="__add__")


def test_bytes_are_widened_before_arithmetic(call_in):
    judged = wrapped(call_in, "image + 20")
    assert judged == Judged("integer-wraparound", "image", "pixels.byte()", "uint8", "float32", "image.float() + 20")
    assert judged.verdict.finding.message == "`+` wraps around in uint8: a result of 270 becomes 14"
    assert not judged.verdict.finding.best_fix.safe


def test_a_checksum_wraps_on_purpose(call_in):
    assert wrapped(call_in, "(image + 20) % 256") is None


def inverted(call_in, statement, highest=1):
    call = call_in(f"mask = flags.byte()\n{statement}\n", "~mask")
    mask = call.operand("mask", "uint8", made="flags.byte()", how=How.CAST, values=Values(0, highest))
    return call.judge(facts.Returned(), mask, operation="__invert__")


def test_an_inverted_mask_of_bytes_becomes_bool(call_in):
    edit = "mask = flags.bool()"
    assert inverted(call_in, "~mask") == Judged("inverted-byte-mask", "mask", "flags.byte()", "uint8", "bool", edit)


def test_inverted_bytes_that_are_masked_again_are_right(call_in):
    assert inverted(call_in, "keep & ~mask") is None


@pytest.mark.parametrize("highest", [0, 255])
def test_bytes_that_are_no_flags_may_be_inverted(call_in, highest):
    assert inverted(call_in, "~mask", highest) is None


def test_a_tensor_that_takes_fractions_becomes_a_float(call_in):
    made = "torch.zeros(3, dtype=torch.long)"
    call = call_in(f"returns = {made}\nreturns[0] = 0.9\n", "returns[0]")
    judged = call.judge(facts.Truncated(0.9), call.operand("returns", "int64", made=made), operation="__setitem__")
    edit = "returns = torch.zeros(3, dtype=torch.float)"
    assert judged == Judged("truncated-fraction", "returns", made, "int64", "float32", edit)
    assert judged.verdict.finding.message == "`returns` is int64, so 0.9 is stored as 0"


def test_positions_are_counted_in_a_wider_dtype(call_in):
    made = "torch.arange(4096, dtype=torch.float16)"
    call = call_in(f"{made}\n", made)
    judged = call.judge(facts.Merged(4096, 3073), call.operand(None, "float16", made=made))
    assert judged == Judged(
        "rounded-integer", None, made, "float16", "float32", "torch.arange(4096, dtype=torch.float32)"
    )
    assert judged.verdict.finding.message == "4096 different whole numbers become only 3073 in float16"


def test_ids_never_become_floats(call_in):
    call = call_in("ids = torch.Tensor(numbers)\nids.long()\n", "ids.long()")
    ids = call.operand("ids", "float32", made="torch.Tensor(numbers)", how=How.CONVERTED)
    edit = "ids = torch.LongTensor(numbers)"
    judged = call.judge(facts.RoundedEarlier(123456792.0), ids)
    assert judged == Judged("rounded-integer", "ids", "torch.Tensor(numbers)", "float32", "int64", edit)


def test_jax_is_told_to_keep_64_bits(call_in):
    call = call_in("jnp.asarray(ids)\n", "jnp.asarray(ids)")
    narrowed = facts.Narrowed("int32", Damage("wrapped", (2**32 + 5,), 5))
    judged = call.judge(narrowed, call.operand("ids", "int64", container="array"), framework="jax")
    edit = 'jax.config.update("jax_enable_x64", True)'
    assert judged == Judged("narrowed-values", "ids", "jnp.asarray(ids)", "int32", "int64", edit)
    assert judged.verdict.finding.message == "`ids` is narrowed from int64 to int32, so 4294967301 becomes 5"


def test_python_floats_are_float64_from_the_start(call_in):
    call = call_in("tf.cast(tf.constant(times), tf.float64)\n", "tf.cast(tf.constant(times), tf.float64)")
    late = facts.LateCast(Damage("rounded", (1.7e9 + 0.5, 1.7e9 + 1.5), 1.7e9))
    judged = call.judge(late, call.operand("times", "float64"), framework="tensorflow")
    edit = "tf.cast(tf.constant(times, dtype=tf.float64), tf.float64)"
    assert judged == Judged("narrowed-values", None, "tf.constant(times)", "float32", "float64", edit)
    assert judged.verdict.finding.message.endswith("so 1700000000.5 and 1700000001.5 both become 1700000000")


@pytest.mark.parametrize(
    ("images", "kernel", "culprit"),
    [
        ("torch.rand(9, dtype=torch.float64)", "torch.linspace(0, 1, 9)", "kernel"),
        ("torch.rand(9, dtype=torch.float64)", "torch.kaiser_window(9)", "kernel"),
        ("torch.from_numpy(rows)", "torch.linspace(0, 1, 9)", "images"),
        ("torch.rand(9, dtype=torch.float64)", "torch.ones(9, dtype=torch.float32)", "images"),
        ("torch.rand(9, dtype=torch.float64)", "torch.randn(9)", "images"),
    ],
)
def test_float64_that_was_asked_for_is_not_narrowed_to_suit_a_default_constant(call_in, images, kernel, culprit):
    call = call_in(f"images = {images}\nkernel = {kernel}\nimages @ kernel\n", "images @ kernel")
    operands = call.operand("images", "float64", made=images), call.operand("kernel", "float32", made=kernel)
    assert call.judge(facts.DtypeFault(), *operands, operation="matmul").culprit == culprit
