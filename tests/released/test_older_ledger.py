"""The first release's ledger, put back to before its last job, beside that release's audit log."""

import json

import pytest

from fedicd import InputError
from fedicd.site.budget.ledger_file import keyed_hash
from fedicd.site.gate import Gate
from fedicd.site.state_folder import SiteState
from tests.scenes import read_rows


def put_back(site_state):
    """The two files as the release had written them when the last job began."""
    path = site_state.ledger().path
    rows, lines = read_rows(path), path.read_bytes().splitlines(keepends=True)
    first = next(n for n, row in enumerate(rows) if row.get("run") == rows[-1]["run"])
    content = b"".join(lines[:first])
    key = keyed_hash(site_state.split_key_file.read_bytes(), b"ledger: seal")
    seal = {"format": 1, "size": len(content), "hmac": keyed_hash(key, content).hex()}
    path.write_bytes(content)
    path.with_name("ledger.seal.json").write_text(json.dumps(seal))


@pytest.mark.parametrize("policy", ["standard", "dp"])
@pytest.mark.parametrize("logged_since", [False, True])
def test_it_is_seen_and_the_latest_mends_it(released, policy, logged_since):
    site_state = SiteState(released / "federations" / policy / "sites/a")
    latest = {path: path.read_bytes() for path in site_state.folder.glob("ledger*.json*")}
    spending = site_state.ledger().spending()
    if logged_since:
        Gate(5, site_state.audit, "job").refuse("dataset")
    put_back(site_state)
    Gate(5, site_state.audit, "job").refuse("ledger")
    with pytest.raises(InputError, match="lacks spending that the audit log shows"):
        site_state.ledger().spending()
    for path, content in latest.items():
        path.write_bytes(content)
    assert site_state.ledger().spending() == spending
