"""What a job need not send twice."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from fedicd.errors import SecureSumError
from fedicd.protocol.replies import CountTable
from fedicd.protocol.tasks import Contribute, Upload

KEYS = np.arange(5, dtype=np.uint64)


def test_certificates_travel_only_with_the_census(trained):
    with_certificates, purpose = set(), None
    for _, task in trained.sent:
        purpose = task.purpose if isinstance(task, Contribute) else purpose
        if isinstance(task, Upload):
            assert not any(offer.context for offer in task.roster)
            with_certificates |= {purpose for offer in task.roster if offer.certificate}
    assert with_certificates == {"census"}


def test_the_sites_send_the_pooled_table_once_between_them(trained):
    sent = [len(part.columns()[0]) for part in trained.replies(CountTable)]
    assert sum(sent) == len(load_file(trained.result / "model/head.safetensors")["phrases.keys"])
    assert max(sent) - min(sent) <= 1 < min(sent)


@pytest.mark.parametrize("rows", [0, 2, 5])
def test_the_parts_of_a_table_join_up_also_if_some_are_empty(rows):
    table = CountTable.of(KEYS[:rows], np.arange(7, 7 + rows))
    assert CountTable.joined([table.part(n, 3) for n in range(3)]).digest() == table.digest()


def test_parts_that_are_not_of_one_table_are_refused():
    a, b = (CountTable.of(KEYS, np.full(5, 7)).part(n, 2) for n in range(2))
    # It differs only in the part that this site does not send.
    other = CountTable.of(KEYS, np.array([8, 7, 7, 7, 7])).part(1, 2)
    for parts in ([b, a], [a], [a, other]):
        with pytest.raises(SecureSumError, match="do not fit"):
            CountTable.joined(parts)
