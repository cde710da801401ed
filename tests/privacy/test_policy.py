import pytest

from fedicd import InputError
from fedicd.documents import read_document
from fedicd.privacy.policy import Policy, find_policy


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("standard", (3, 0.9, 5, False)),
        ("two-site", (2, 0.9, 5, False)),
        ("open-data", (2, 1, 1, True)),
    ],
)
def test_built_in_policies(name, rules):
    policy = read_document(Policy, find_policy(name))
    assert (
        policy.min_sites,
        policy.max_share,
        policy.min_support,
        policy.allow_absent_sites,
    ) == rules


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("min_support: 5", "", "`min_support` is missing"),
        ("min_support: 5", "min_suport: 5", "Did you mean `min_support`"),
        ("min_support: 5", "min_support: 5\nmin_support: 1", "appears twice"),
        ("min_support: 5", "min_support: yes", "should be a number"),
        ("min_sites: 3", "min_sites: 1", "greater than or equal to 2"),
        ("max_share: 0.9", "max_share: .nan", "max_share"),
        ("format: 1", "format: 2", "Upgrade fedicd"),
    ],
)
def test_a_damaged_policy_is_never_read_as_a_weaker_one(tmp_path, old, new, message):
    (tmp_path / "policy.yaml").write_text(find_policy("standard").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        find_policy(str(tmp_path / "policy.yaml"))
