"""One sum, against a server that cheats."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedicd.secagg.contribution import Counts, Update
from fedicd.secagg.fixed_point import decode
from fedicd.secagg.identity import ThrowawayAuthority, Trust, pins_of
from fedicd.secagg.masks import BLOCK_BYTES, apply_masks
from fedicd.secagg.messages import ProtocolError, roster_digest
from fedicd.secagg.total import MaskedTotal

SIZE = 20_000


class Federation:
    def __init__(self, names="abc", **rules):
        self.authority = ThrowawayAuthority()
        self.identities = {name: self.authority.issue(name) for name in names}
        self.trust = Trust(self.authority.root, pins_of([*self.identities.values()]), **rules)

    def updates(self):
        tensors = {"w": np.full(SIZE, 0.5, np.float32)}
        return {n: Update(i, self.trust, tensors, 16) for n, i in self.identities.items()}

    def counts(self):
        vector = np.array([7, -2, 2**40])
        return {n: Counts(i, self.trust, vector) for n, i in self.identities.items()}


def offers(sites, context=b"task"):
    return [site.offer(context) for site in sites.values()]


def upload(site, roster):
    return site.upload(roster, [offer.site for offer in roster], 1 / len(roster))


def refusal(action, *arguments):
    with pytest.raises(ProtocolError) as caught:
        action(*arguments)
    return caught.value.fault


def open_sum(sites, rosters):
    total = MaskedTotal(sites, SIZE, np.uint32)
    for name, site in sites.items():
        total.add(name, upload(site, rosters[name]))
    seeds = {name: site.reveal(roster_digest(rosters[name])) for name, site in sites.items()}
    return decode(total.open(seeds), SIZE, 16)


def looks_uniform(words):
    counts = np.bincount(words.view(np.uint8), minlength=256)
    # 255 degrees of freedom: uniform bytes pass 420 about once in three billion runs.
    return ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 420


def test_masks_are_the_plain_aes_ctr_stream_of_each_chunk():
    key, chunk = bytes(range(32)), np.zeros(BLOCK_BYTES // 4 * 2 + 3, np.uint32)
    apply_masks(chunk, 5, add=[key], subtract=[])
    stream = Cipher(algorithms.AES(key), modes.CTR((5 << 64).to_bytes(16, "big"))).encryptor()
    assert chunk.tobytes() == stream.update(bytes(chunk.nbytes))


def test_an_upload_is_noise_even_without_its_self_mask():
    sites = Federation().updates()
    roster = offers(sites)
    (chunk,) = upload(sites["a"], roster)
    assert looks_uniform(chunk)
    apply_masks(chunk, 0, add=[], subtract=[sites["a"].reveal(roster_digest(roster))])
    assert looks_uniform(chunk)


def test_the_sum_of_all_uploads_is_noise_until_the_reveal():
    sites = Federation().updates()
    roster = offers(sites)
    assert looks_uniform(sum(upload(site, roster)[0] for site in sites.values()))


def test_a_swapped_key_is_refused():
    sites = Federation().updates()
    a, b, c = offers(sites)
    swapped = replace(b, key=X25519PrivateKey.generate().public_key().public_bytes_raw())
    assert refusal(upload, sites["a"], [a, swapped, c]) == "untrusted_peer"


@pytest.mark.parametrize(
    ("forger", "reason"),
    [
        (lambda federation: ThrowawayAuthority().issue("b"), "root did not issue"),
        (lambda federation: federation.authority.issue("b"), "not the pinned one"),
        (lambda federation: federation.identities["c"], "another participant's"),
    ],
)
def test_an_offer_signed_by_anyone_but_the_pinned_peer_is_refused(forger, reason):
    federation = Federation()
    sites = federation.updates()
    a, _, c = offers(sites)
    forged = replace(forger(federation).offer(b"task", bytes(range(32))), site="b")
    with pytest.raises(ProtocolError, match=reason):
        upload(sites["a"], [a, forged, c])


def test_an_expired_certificate_is_refused():
    federation = Federation()
    roster = offers(federation.updates())
    later = datetime.now(UTC) + timedelta(days=400)
    with pytest.raises(ProtocolError, match="expired"):
        federation.trust.check_roster(roster, roster[0], later)


def test_a_key_that_forces_a_known_secret_is_refused():
    federation = Federation()
    sites = federation.updates()
    a, _, c = offers(sites)
    weak = federation.identities["b"].offer(b"task", bytes(32))
    assert refusal(upload, sites["a"], [a, weak, c]) == "bad_roster"


def test_a_roster_below_the_minimum_is_refused():
    sites = Federation(min_sites=3, allow_absent_sites=True).updates()
    a, b, _ = offers(sites)
    assert refusal(upload, sites["a"], [a, b]) == "min_sites"


def test_a_roster_padded_with_a_repeated_site_is_refused():
    sites = Federation(min_sites=3, allow_absent_sites=True).updates()
    a, b, _ = offers(sites)
    assert refusal(upload, sites["a"], [a, b, sites["b"].offer(b"task")]) == "bad_roster"


def test_a_missing_peer_is_refused_unless_the_policy_allows_it():
    sites = Federation("abcd", min_sites=3).updates()
    assert refusal(upload, sites["a"], offers(sites)[:3]) == "allow_absent_sites"
    sites = Federation("abcd", min_sites=3, allow_absent_sites=True).updates()
    del sites["d"]
    assert np.allclose(open_sum(sites, dict.fromkeys(sites, offers(sites))), 0.5)


def test_a_share_counted_over_other_sites_is_refused():
    sites = Federation("abcd", allow_absent_sites=True).updates()
    assert refusal(sites["a"].upload, offers(sites)[:3], "abcd", 0.25) == "bad_roster"


def test_different_rosters_for_different_sites_give_noise():
    sites = Federation("abc", allow_absent_sites=True).updates()
    a, b, c = offers(sites)
    # Every pair here appears in both of its sites' rosters, so unbound masks would cancel.
    rosters = {"a": [a, b, c], "b": [a, b], "c": [a, c]}
    assert refusal(open_sum, sites, rosters) == "altered_sum"


def test_an_offer_replayed_from_another_task_is_refused():
    federation = Federation()
    _, old, _ = offers(federation.updates(), b"round 1")
    sites = federation.updates()
    a, _, c = offers(sites, b"round 2")
    assert refusal(upload, sites["a"], [a, old, c]) == "context_mismatch"


def test_an_offer_replayed_from_the_same_task_is_refused_by_its_site_and_gives_noise():
    sites = Federation().updates()
    _, old, _ = offers(sites)
    a, b, c = offers(sites)
    assert refusal(upload, sites["b"], [a, old, c]) == "bad_roster"
    b = sites["b"].offer(b"task")
    rosters = {"a": [a, old, c], "b": [a, b, c], "c": [a, old, c]}
    assert refusal(open_sum, sites, rosters) == "altered_sum"


def test_one_offer_masks_one_upload():
    sites = Federation(allow_absent_sites=True).updates()
    roster = offers(sites)
    upload(sites["a"], roster)
    assert refusal(upload, sites["a"], roster[:2]) == "out_of_order"


def test_a_refused_roster_burns_the_offer():
    sites = Federation().updates()
    roster = offers(sites)
    refusal(upload, sites["a"], roster[:2])
    assert refusal(upload, sites["a"], roster) == "out_of_order"


def test_a_vector_is_revealed_only_after_its_upload_and_at_most_once():
    sites = Federation().updates()
    site, roster = sites["a"], offers(sites)
    assert refusal(site.reveal, roster_digest(roster)) == "out_of_order"
    upload(site, roster)
    site.reveal(roster_digest(roster))
    assert refusal(site.reveal, roster_digest(roster)) == "out_of_order"
    assert refusal(site.offer, b"task") == "out_of_order"


def test_a_new_attempt_needs_no_new_vector_and_never_reveals_the_old_seed():
    sites = Federation().updates()
    first = offers(sites)
    upload(sites["a"], first)
    upload(sites["a"], second := offers(sites))
    assert refusal(sites["a"].reveal, roster_digest(first)) == "bad_roster"
    assert second != first
    assert np.allclose(open_sum(sites, dict.fromkeys(sites, offers(sites))), 0.5)


def test_a_damaged_upload_shows_when_the_sum_opens():
    sites = Federation().updates()
    roster = offers(sites)
    total = MaskedTotal(sites, SIZE, np.uint32)
    for name, site in sites.items():
        chunks = upload(site, roster)
        chunks[0][17] ^= name == "b"
        total.add(name, chunks)
    seeds = {name: site.reveal(roster_digest(roster)) for name, site in sites.items()}
    assert refusal(total.open, seeds) == "altered_sum"


def blind_sum():
    sites = Federation().counts()
    roster = offers(sites)
    uploads = {name: site.upload(roster, sites) for name, site in sites.items()}
    return sites, uploads, {n: site.reveal(roster_digest(roster)) for n, site in sites.items()}


def test_every_site_opens_a_blind_sum_once_and_the_server_gets_no_seed():
    sites, uploads, sealed = blind_sum()
    seed = sites["a"]._seed
    assert not any(seed in box for box in sealed["a"].values())
    for site in sites.values():
        assert site.open(uploads, sealed).tolist() == [21, -6, 3 * 2**40]
    assert refusal(sites["a"].open, uploads, sealed) == "out_of_order"


def test_a_blind_sum_altered_so_that_its_check_word_still_holds_is_refused():
    sites, uploads, sealed = blind_sum()
    uploads["b"][0][:2] += np.array([1, -1]).view(np.uint64)
    assert refusal(sites["a"].open, uploads, sealed) == "altered_sum"


@pytest.mark.parametrize("change", ["reflect", "drop"])
def test_a_blind_sum_with_a_wrong_or_missing_seal_is_refused(change):
    sites, uploads, sealed = blind_sum()
    if change == "reflect":
        sealed["b"]["a"], uploads["b"] = sealed["a"]["b"], uploads["a"]
    else:
        del sealed["b"], uploads["b"]
    with pytest.raises(ProtocolError, match="sealed seed"):
        sites["a"].open(uploads, sealed)
