import pytest
from support.evidence import Judged

from miscast.model import facts
from miscast.model.contracts import Component, Contract
from miscast.model.operands import Damage, Values
from miscast.model.verdicts import Conversion, Repair

GENERATED = "tf.data.Dataset.from_generator(rows, output_signature=spec)"


def test_a_declaration_is_corrected_to_what_was_saved(call_in):
    loaded = "tf.data.Dataset.load(path, spec)"
    call = call_in(f"spec = tf.TensorSpec([3], tf.int32)\n{loaded}\n", loaded)
    contract = Contract("saved dataset", call.span(loaded), (Component((), "int32", "int64"),))
    judged = call.judge(facts.WrongDeclaration(contract), framework="tensorflow")
    edit = "spec = tf.TensorSpec([3], tf.int64)"
    assert judged == Judged("spec-mismatch", loaded, "tf.TensorSpec([3], tf.int32)", "int64", "int32", edit)


def test_a_declaration_that_fits_is_no_fault(call_in):
    call = call_in(f"{GENERATED}\n", GENERATED)
    contract = Contract("generator", call.span(GENERATED), (Component((), "int32", "int32", (None,), (3,)),))
    assert call.judge(facts.WrongDeclaration(contract), framework="tensorflow") is None


def test_a_csv_column_gets_a_default_that_fits_its_field(call_in):
    decoded = "tf.io.decode_csv(line, [0.0, 0])"
    call = call_in(f"{decoded}\n", decoded)
    contract = Contract("csv", call.span(decoded), (Component((1,), "int32", "float32"),))
    judged = call.judge(facts.WrongDeclaration(contract, field="2.5"), framework="tensorflow")
    assert judged == Judged("spec-mismatch", None, "0", "float32", "int32", "tf.io.decode_csv(line, [0.0, 0.0])")


def test_an_argument_follows_its_signature(call_in):
    call = call_in("x = tf.ones(3, tf.float64)\nserve(x)\n", "serve(x)")
    x = call.operand("x", "float64", made="tf.ones(3, tf.float64)", values=Values(1, 1))
    wrong = facts.WrongArgument(Contract("signature", None, (Component((), "float32", "float64"),)), "it takes")
    judged = call.judge(wrong, x, remedies=(Repair((Conversion(0, "float32"),)),), framework="tensorflow")
    edit = "x = tf.ones(3, tf.float32)"
    assert judged == Judged("spec-mismatch", "x", "tf.ones(3, tf.float64)", "float64", "float32", edit)


@pytest.mark.parametrize(
    ("rule", "declared", "actual", "damage"),
    [
        ("truncated-fraction", "int32", "float32", Damage("truncated", (0.5,), 0)),
        ("integer-wraparound", "uint8", "int64", Damage("wrapped", (300,), 44)),
        ("rounded-integer", "float32", "int64", Damage("rounded", (2**24, 2**24 + 1), 2**24)),
    ],
)
def test_coerced_values_belong_to_the_rule_for_their_damage(call_in, rule, declared, actual, damage):
    spec = f"tf.TensorSpec([], tf.{declared})"
    call = call_in(f"spec = {spec}\n{GENERATED}\n", GENERATED)
    contract = Contract("generator", call.span(GENERATED), (Component((), declared, actual),))
    judged = call.judge(facts.Coerced(contract, damage), framework="tensorflow")
    assert judged == Judged(rule, None, spec, declared, actual, f"spec = tf.TensorSpec([], tf.{actual})")
    assert (judged.verdict.finding.kind, judged.verdict.finding.severity) == ("spec", "warning")


@pytest.mark.parametrize(("fails", "severity"), [(False, "warning"), (True, "error")])
def test_a_key_gets_the_name_that_it_was_saved_under(call_in, fails, severity):
    spec, loaded = '{"tokens": number, "labels": number}', "tf.data.Dataset.load(path, spec)"
    call = call_in(f"spec = {spec}\n{loaded}\n", loaded)
    components = tuple(Component((key,), "int32", "int32") for key in ("labels", "tokens"))
    contract = Contract("saved dataset", call.span(loaded), components, (("ids",), ("labels",)))
    judged = call.judge(facts.MisreadKeys(contract, fails), framework="tensorflow")
    assert judged == Judged("misread-keys", origin=spec, edit='spec = {"ids": number, "labels": number}')
    assert judged.verdict.finding.severity == severity


def test_an_unfinished_save_has_no_edit(call_in):
    call = call_in("tf.data.Dataset.load(path)\n", "tf.data.Dataset.load(path)")
    assert call.judge(facts.UnfinishedSave(), framework="tensorflow") == Judged("unfinished-save")
