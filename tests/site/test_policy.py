import pytest

from fedicd import InputError
from fedicd.documents import read_document
from fedicd.site.policy import Policy, find_policy


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("standard", (3, 0.9, 5, False, False)),
        ("two-site", (2, 0.9, 5, False, False)),
        ("open-data", (2, 1, 1, True, False)),
        ("dp", (3, 0.9, 5, True, True)),
        ("two-site-dp", (2, 0.9, 5, False, True)),
    ],
)
def test_built_in_policies(name, rules):
    policy = read_document(Policy, find_policy(name))
    assert (
        policy.min_sites,
        policy.max_share,
        policy.min_support,
        policy.allow_absent_sites,
        policy.dp.required,
    ) == rules
    assert (policy.dp.epsilon, policy.dp.delta) == (8 if policy.dp.required else None, 1e-6)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("min_support: 5", "", "`min_support` is missing"),
        ("min_support: 5", "min_suport: 5", "Did you mean `min_support`"),
        ("min_support: 5", "min_support: 5\nmin_support: 1", "appears twice"),
        ("min_support: 5", "min_support: yes", "should be a number"),
        ("min_sites: 3", "min_sites: 1", "greater than or equal to 2"),
        ("max_share: 0.9", "max_share: .nan", "max_share"),
        ("required: false", "required: true", "has no limit"),
        ("  epsilon: null", "", "`dp.epsilon` is missing"),
        ("  epsilon: null", "  epsilon: .inf", "dp.epsilon"),
        ("delta: 1.0e-6", "delta: 1", "dp.delta"),
        ("format: 1", "format: 2", "Upgrade fedicd"),
    ],
)
def test_a_damaged_policy_is_never_read_as_a_weaker_one(tmp_path, old, new, message):
    (tmp_path / "policy.yaml").write_text(find_policy("standard").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        find_policy(str(tmp_path / "policy.yaml"))


@pytest.mark.parametrize(("name", "minimum"), [("standard", 20), ("dp", 20), ("open-data", 1)])
def test_a_policy_from_before_min_difference_gets_that_of_todays(tmp_path, name, minimum):
    text, line = find_policy(name).read_text(), f"min_difference: {minimum}\n"
    assert line in text
    (tmp_path / "policy.yaml").write_text(text.replace(line, ""))
    assert read_document(Policy, tmp_path / "policy.yaml").min_difference == minimum
