"""`check` cuts a shuffled pass to a few batches, and still meets the one row in thousands that is out of range."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, Subset, TensorDataset

from miscast.frameworks.pytorch.diagnosis.extreme_rows import TOLD

ROWS = 5000
LABELS = [40 if row == 1234 else -1 if row == 4321 else row % 40 for row in range(ROWS)]


class Kept:
    def __init__(self, data, read=lambda data, row: data[row]):
        self.data, self.read = data, read

    def __len__(self):
        return ROWS

    def __getitem__(self, row):
        return (self.read(self.data, row),)


DATASETS = {
    "tensors": lambda: TensorDataset(torch.tensor(LABELS), torch.ones(ROWS, 2)),
    "tokens": lambda: TensorDataset(torch.tensor([[0, label] for label in LABELS])),
    "a list": lambda: Kept(LABELS),
    "an array": lambda: Kept(np.array(LABELS)),
    "a frame": lambda: Kept(pd.DataFrame({"name": "a", "label": LABELS}), lambda data, row: data["label"][row]),
    "a split": lambda: Subset(Subset(Kept(LABELS), range(1000, ROWS)), list(range(100, 3500))),
}


@pytest.fixture
def checked(adapted):
    with adapted(virtual="cuda", is_check=True, dry=True, max_batches=3) as host:
        yield host


def drawn(dataset, **options):
    loader = DataLoader(dataset, 4, generator=torch.Generator().manual_seed(0), **options)
    return torch.cat([batch[0] for batch in loader])


@pytest.mark.parametrize("kind", DATASETS)
def test_the_highest_and_lowest_rows_are_drawn(checked, kind):
    labels = drawn(DATASETS[kind](), shuffle=True)
    assert (len(labels), labels.min().item(), labels.max().item()) == (12, -1, 40)
    assert checked.disclosures == [TOLD]


def test_a_missing_value_is_drawn_by_a_worker(checked):
    readings = np.where(np.array(LABELS) == 40, np.nan, 1)
    assert drawn(Kept(readings), shuffle=True, num_workers=1, multiprocessing_context="fork").isnan().sum() == 1


def test_a_last_batch_of_one_row_does_not_crowd_them_out(checked):
    labels = drawn(Subset(Kept(LABELS), range(4401)), shuffle=True)
    assert (len(labels), labels.min().item(), labels.max().item()) == (9, -1, 40)


def test_rows_that_the_job_would_not_draw_are_left_out(checked):
    assert drawn(Subset(Kept(LABELS), range(1000)), shuffle=True).max() == 39
    assert drawn(Kept(LABELS)).tolist() == LABELS[:12]
    assert drawn(Kept(LABELS), sampler=torch.utils.data.SubsetRandomSampler(range(1000))).max() < 40


def test_a_pass_that_is_whole_keeps_its_order(checked):
    labels = [5, 1, 9, 3, 7, 2, 8, 0, 6, 4, 11, 10]
    unread = Subset(Kept(None, lambda _, row: labels[row]), range(12))
    assert drawn(TensorDataset(torch.tensor(labels)), shuffle=True).tolist() == drawn(unread, shuffle=True).tolist()
    assert not checked.disclosures


def test_a_wrong_index_is_the_programs_own_error(checked):
    assert len(drawn(Subset(Kept(LABELS), [*range(3999), ROWS]), shuffle=True)) == 12
    assert not checked.internal_errors
