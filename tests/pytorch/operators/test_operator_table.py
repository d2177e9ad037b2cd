"""The operator table, and the private metadata that it is made from. These fail when a release changes that."""

import runpy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from support.commands import TESTS

from miscast.frameworks.pytorch.core import op_specs
from miscast.frameworks.pytorch.core.op_specs import OpSpec, bound, spec_of, written_by_hand
from miscast.frameworks.pytorch.virtual.ops import composites, device_overrides, features
from miscast.frameworks.pytorch.virtual.ops.overloads import aten_operator, overload_of
from miscast.model.operands import Role


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(TESTS.parent / "scripts/generate_operator_table.py"))


@pytest.fixture
def as_release(monkeypatch):
    def forget():
        for cached in (spec_of, op_specs._generated, op_specs._aliases):
            cached.cache_clear()

    def pretend(version):
        monkeypatch.setattr(torch, "__version__", version)
        forget()

    yield pretend
    forget()


@pytest.mark.parametrize(
    ("operator", "check"),
    [
        ("addmm", "structured"),
        ("index_select", "arguments"),
        ("add.Tensor", "iterator"),
        ("mul_.Tensor", "iterator"),
        ("sum.IntList_out", "out"),
        ("where.self", "own"),
        ("embedding", "composite"),
        ("linear", "composite"),
        ("pixel_shuffle", "composite"),
        ("embedding.out", None),
    ],
)
def test_operators_fall_in_their_class(operator, check):
    overload = overload_of(aten_operator(operator))
    assert overload.check == check
    assert (overload.composite_key is not None) == (check == "composite")


def test_every_spelling_shares_one_entry():
    for name in ("sub_", "__sub__", "__isub__", "__rsub__", "subtract"):
        assert replace(spec_of(name), name="sub", in_place=False, is_reflected=False) == spec_of("sub")
    in_place = [name for name in ("sub_", "__isub__", "__rsub__", "__invert__", "__int__") if spec_of(name).in_place]
    assert in_place == ["sub_", "__isub__"]


def test_an_in_place_call_is_refused_alike_but_never_run_on_a_copy(virtual_cuda):
    integers, halves = torch.ones(1, 1, device="cuda").long(), torch.ones(1, 1, device="cuda").half()
    with pytest.raises(NotImplementedError, match="addmm_cuda"):
        integers.addmm_(integers, integers)
    halves.addmm_(halves.clone(), halves.clone())
    assert halves.item() == 2


@pytest.mark.parametrize(
    ("version", "hypot", "refuses_angle"),
    [
        ("2.8.0", "structured", True),
        ("2.9.1+cu128", "structured", True),
        ("2.11.0", "iterator", True),
        ("2.14.0a0+git1234", "iterator", False),
        ("3.0.0", "iterator", False),
    ],
)
def test_each_release_gets_its_own_facts(version, hypot, refuses_angle, as_release):
    as_release(version)
    assert spec_of("hypot").check["hypot"] == hypot
    assert (torch.float16 in spec_of("angle").refused) == refuses_angle


def test_the_rows_of_one_fact_add_up(as_release):
    as_release("2.14.1")
    assert spec_of("fft_rfft").emulated == spec_of("stft").emulated == {torch.float16, torch.bfloat16}


def test_an_operator_that_the_table_lacks_is_never_refused(virtual_cuda):
    assert spec_of("of_a_later_release") == OpSpec("of_a_later_release")
    with torch.library._scoped_library("aten", "FRAGMENT") as library:
        library.define("of_a_later_release(Tensor self, Tensor other) -> Tensor")
        library.impl("of_a_later_release", lambda first, second: first.clone(), "CPU")
        library.impl("of_a_later_release", torch.add, "CompositeExplicitAutograd")
        result = torch.ops.aten.of_a_later_release(torch.ones(2, device="cuda"), torch.ones(2))
    assert result.device == torch.device("cuda:0")


def test_resizing_by_a_factor_is_judged_in_inference_mode_too(virtual_cuda):
    with torch.inference_mode():
        image = torch.ones(1, 1, 2, 2, dtype=torch.uint8, device="cuda")
        assert F.interpolate(image, scale_factor=1, mode="bilinear").shape == image.shape
        with pytest.raises(NotImplementedError, match="upsample_bilinear2d_out_frame"):
            F.interpolate(image, scale_factor=2, mode="bilinear")


def test_entries_by_hand_name_real_operators():
    homes = (torch.ops.aten, torch.ops.profiler, torch, torch._C, torch.Tensor, F)
    names = {name for key, entry in op_specs._by_hand().items() for name in (key, *entry.get("aliases", ()))}
    unknown = {name for name in names if not any(hasattr(home, name) or f"__{name}__" in dir(home) for home in homes)}
    of_later_releases = {"linalg_matrix_sqrth", "linear_cross_entropy", "shallow_copy_data_"}
    assert unknown <= of_later_releases | ({"_scaled_mm_v2"} if torch.__version__ < (2, 10) else set())


def test_entries_by_hand_name_real_code():
    for spec in written_by_hand():
        for rule, module in ((spec.devices, device_overrides), (spec.whole, composites)):
            assert rule is None or callable(bound(rule, module))
        assert spec.by_card is None or callable(features.rule_named(spec.by_card))
        assert all(Role(role) for role in spec.roles.values())
        assert spec.each is None or aten_operator(spec.each)
        assert spec.kernel is None or spec.refused or spec.name == "angle"  # which CUDA serves from 2.14 on


def test_the_generated_file_agrees_with_the_installed_release(generator):
    """OpInfo is left out: it takes seconds to import, and the generator must be the first to do so."""
    committed = generator["read"]().get(generator["RELEASE"])
    if committed is None:
        pytest.skip("the table has not read this release")
    of_mps = {fact for fact in committed if "mps" in fact.field}  # which include those of later releases
    assert set(generator["from_torchgen"]()) == {fact for fact in committed if fact.source == "torchgen"} - of_mps
    assert set(generator["lacking_on_mps"]()) <= of_mps
    if header := generator["autocast_header"]():
        assert set(generator["from_autocast_lists"](header)) <= committed
