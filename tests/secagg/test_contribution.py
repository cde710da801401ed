"""One sum, against a server that cheats."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fedicd.secagg.check import TAG_BYTES, add_up
from fedicd.secagg.contribution import MODULUS, Counts, Relay, Residues, Update
from fedicd.secagg.fixed_point import decode
from fedicd.secagg.identity import ThrowawayAuthority, Trust, pins_of
from fedicd.secagg.masks import BLOCK_BYTES, apply_masks
from fedicd.secagg.messages import ProtocolError, abridged, roster_digest, with_keys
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


def send(site, roster):
    return site.upload(roster, [offer.site for offer in roster], 1 / len(roster))


def upload(site, roster):
    """The first site's also puts the keys that it deals into `roster`."""
    if piece := send(site, roster):
        return piece
    roster[:] = with_keys(roster, site.sealed_keys)
    return send(site, roster)


def reveal(sites, name, roster):
    return sites[name].reveal(roster_digest(roster), sites["a"].sealed_keys)


def refusal(action, *arguments):
    with pytest.raises(ProtocolError) as caught:
        action(*arguments)
    return caught.value.fault


def open_sum(sites, rosters):
    total = MaskedTotal(sites, SIZE, np.uint32)
    for name, site in sites.items():
        total.add(name, upload(site, rosters[name]))
    seeds = {name: reveal(sites, name, rosters[name])[0] for name in sites}
    return decode(total.open(seeds), SIZE, 16)


def open_counts(sites, rosters):
    """With every self mask taken off, as only the sites could."""
    total = MaskedTotal(sites, sites["a"].size, np.uint64)
    for name, site in sites.items():
        total.add(name, site.upload(rosters[name], [offer.site for offer in rosters[name]]))
    return total.open({name: site._seed for name, site in sites.items()})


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
    apply_masks(chunk, 0, add=[], subtract=[reveal(sites, "a", roster)[0]])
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
    sites = Federation("abc", allow_absent_sites=True).counts()
    a, b, c = offers(sites)
    # Every pair here appears in both of its sites' rosters, so unbound masks would cancel.
    rosters = {"a": [a, b, c], "b": [a, b], "c": [a, c]}
    assert refusal(open_counts, sites, rosters) == "altered_sum"


def test_an_offer_replayed_from_another_task_is_refused():
    federation = Federation()
    _, old, _ = offers(federation.updates(), b"round 1")
    sites = federation.updates()
    a, _, c = offers(sites, b"round 2")
    assert refusal(upload, sites["a"], [a, old, c]) == "context_mismatch"


def test_an_offer_replayed_from_the_same_task_is_refused_by_its_site_and_gives_noise():
    sites = Federation().counts()
    _, old, _ = offers(sites)
    a, b, c = offers(sites)
    assert refusal(sites["b"].upload, [a, old, c], "abc") == "bad_roster"
    b = sites["b"].offer(b"task")
    rosters = {"a": [a, old, c], "b": [a, b, c], "c": [a, old, c]}
    assert refusal(open_counts, sites, rosters) == "altered_sum"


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
    assert refusal(reveal, sites, "a", roster) == "out_of_order"
    upload(site, roster)
    reveal(sites, "a", roster)
    assert refusal(reveal, sites, "a", roster) == "out_of_order"
    assert refusal(site.offer, b"task") == "out_of_order"


def test_a_new_attempt_needs_no_new_vector_and_never_reveals_the_old_seed():
    sites = Federation().updates()
    first = offers(sites)
    upload(sites["a"], first)
    upload(sites["a"], second := offers(sites))
    assert refusal(reveal, sites, "a", first) == "bad_roster"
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
    seeds = {name: reveal(sites, name, roster)[0] for name in sites}
    assert refusal(total.open, seeds) == "altered_sum"


def uploaded(sites):
    """The roster, and the sum of the uploads."""
    roster = offers(sites)
    blind = isinstance(sites["a"], Counts)
    total = MaskedTotal(sites, sites["a"].size, np.uint64 if blind else np.uint32)
    for name, site in sites.items():
        total.add(name, site.upload(roster, sites) if blind else upload(site, roster))
    return roster, total


def blind_sum(federation=None):
    sites = (federation or Federation()).counts()
    roster, total = uploaded(sites)
    sealed = {name: reveal(sites, name, roster) for name in sites}
    return {name: site.open for name, site in sites.items()}, total.close(), sealed


def update_sum(federation=None):
    sites = (federation or Federation()).updates()
    roster, total = uploaded(sites)
    seeds, sealed = zip(*(reveal(sites, name, roster) for name in sites), strict=True)
    opened = total.open(dict(zip(sites, seeds, strict=True)))
    checks = {name: site.verify for name, site in sites.items()}
    return checks, opened, dict(zip(sites, sealed, strict=True))


BOTH_KINDS = pytest.mark.parametrize("a_sum", [blind_sum, update_sum])


def test_every_site_opens_a_blind_sum_once_and_the_server_gets_no_seed():
    sites = Federation().counts()
    roster, total = uploaded(sites)
    seeds = [site._seed for site in sites.values()]
    sealed, masked = {name: reveal(sites, name, roster) for name in sites}, total.close()
    assert not any(seed in box for seed in seeds for box in sealed.values())
    assert 21 not in masked[0]
    for site in sites.values():
        assert site.open(masked, sealed).tolist() == [21, -6, 3 * 2**40]
    assert refusal(sites["a"].open, masked, sealed) == "out_of_order"


@BOTH_KINDS
@pytest.mark.parametrize("place", [0, 2])
@pytest.mark.parametrize("bit", [0, 31, -1])
def test_a_total_with_one_word_altered_is_refused_and_there_is_no_second_guess(a_sum, place, bit):
    checks, (true,), sealed = a_sum()
    checks.pop("c")([true], sealed)
    altered = true.copy()
    altered[place] ^= true.dtype.type(1 << bit % (8 * true.itemsize))
    if a_sum is blind_sum:
        # As any server can, so that the word which detects accidents still holds.
        altered[-1:] += true.sum(keepdims=True) - altered.sum(keepdims=True)
    for check in checks.values():
        with pytest.raises(ProtocolError, match="not the sum"):
            check([altered], sealed)
        assert refusal(check, [true], sealed) == "out_of_order"


@BOTH_KINDS
def test_a_total_of_another_size_or_type_is_refused(a_sum):
    checks, (true,), sealed = a_sum()
    longer = np.append(true, true[:1] * 0)
    others = [longer], [true, true[:1] * 0], [true.view(f"f{true.itemsize}")]
    for check, total in zip(checks.values(), others, strict=True):
        with pytest.raises(ProtocolError, match="wrong size"):
            check(total, sealed)


@BOTH_KINDS
@pytest.mark.parametrize("change", ["reflect", "drop", "replay"])
def test_a_total_with_a_wrong_or_missing_seal_is_refused(a_sum, change):
    federation = Federation()
    checks, total, sealed = a_sum(federation)
    if change == "reflect":
        sealed["b"] = sealed["a"]
    elif change == "drop":
        del sealed["b"]
    else:
        _, total, sealed = a_sum(federation)
    for check in checks.values():
        with pytest.raises(ProtocolError, match="sealed"):
            check(total, sealed)


def test_a_site_reveals_nothing_under_a_key_that_its_peer_did_not_seal_for_it():
    sites = Federation().counts()
    roster, _ = uploaded(sites)
    keys = sites["a"].sealed_keys
    assert refusal(sites["b"].reveal, roster_digest(roster), {"b": keys["c"]}) == "altered_sum"
    assert refusal(sites["c"].reveal, roster_digest(roster), {}) == "altered_sum"


def test_no_update_leaves_without_the_key_that_the_first_site_sealed_for_this_roster():
    sites = Federation("abcd", allow_absent_sites=True).updates()
    roster = offers(sites)
    assert send(sites["a"], roster) == []
    keys = sites["a"].sealed_keys
    assert refusal(send, sites["b"], with_keys(roster, {"b": keys["c"]})) == "altered_sum"
    assert refusal(send, sites["b"], with_keys(roster, keys)) == "out_of_order"
    assert refusal(send, sites["c"], with_keys(roster[:3], keys)) == "altered_sum"
    assert refusal(send, sites["d"], roster) == "altered_sum"


def test_the_first_site_keeps_to_the_roster_for_which_it_dealt_the_key():
    sites = Federation(allow_absent_sites=True).updates()
    roster = offers(sites)
    send(sites["a"], roster)
    assert refusal(reveal, sites, "a", roster) == "out_of_order"
    roster = with_keys(roster, sites["a"].sealed_keys)
    total = MaskedTotal(sites, SIZE, np.uint32)
    for name, site in sites.items():
        total.add(name, send(site, roster[:2] if name == "a" else roster))
    seeds = {name: reveal(sites, name, roster)[0] for name in sites}
    assert np.allclose(decode(total.open(seeds), SIZE, 16), 0.5)


def test_what_a_roster_leaves_out_is_checked_as_if_it_were_there():
    federation = Federation()
    trust, now = federation.trust, datetime.now(UTC)
    roster = offers(federation.updates())
    own, short = roster[0], abridged(roster, with_certificates=False)
    assert not any(offer.certificate or offer.context for offer in short)
    assert refusal(trust.check_roster, short, own, now) == "bad_roster"
    assert trust.check_roster(abridged(roster, with_certificates=True), own, now) == roster
    assert trust.check_roster(short, own, now) == roster
    assert refusal(trust.check_roster, short, own, now + timedelta(days=400)) == "untrusted_peer"
    old = offers(federation.updates(), b"another task")[1]
    for other in (old, federation.authority.issue("b").offer(b"task", bytes(range(32)))):
        changed = [short[0], replace(other, context=b"", certificate=b""), short[2]]
        assert refusal(trust.check_roster, changed, own, now) == "untrusted_peer"
    mixed = abridged([own, old, roster[2]], with_certificates=False)
    assert refusal(trust.check_roster, mixed, own, now) == "context_mismatch"


def relayed(federation, sizes=(SIZE, SIZE, SIZE)):
    sites = {
        name: Relay(identity, federation.trust, np.full(size, ord(name)))
        for (name, identity), size in zip(federation.identities.items(), sizes, strict=False)
    }
    roster = offers(sites)
    uploads = {name: site.upload(roster, sites) for name, site in sites.items()}
    for name in sites:
        reveal(sites, name, roster)
    return sites, uploads


@pytest.mark.parametrize(("names", "senders"), [("ab", "ba"), ("abc", "bca")])
def test_relayed_numbers_reach_the_site_before_and_are_noise_on_the_way(names, senders):
    sites, uploads = relayed(Federation(names))
    assert looks_uniform(uploads["a"][0])
    assert looks_uniform(uploads["a"][0] ^ uploads["b"][0])
    for site, sender in zip(sites.values(), senders, strict=True):
        assert site.open(uploads[sender], {}).tolist() == [ord(sender)] * SIZE
        assert refusal(site.open, uploads[sender], {}) == "out_of_order"


@pytest.mark.parametrize("change", ["alter", "reflect", "misdirect", "replay", "drop", "resize"])
def test_a_site_takes_no_relayed_numbers_but_those_that_the_next_site_sealed_for_it(change):
    federation = Federation()
    sites, uploads = relayed(federation, (4, 4 + (change == "resize"), 4))
    sent = {
        "alter": [uploads["b"][0] ^ np.eye(1, len(uploads["b"][0]), dtype=np.uint64)[0]],
        "reflect": uploads["a"],
        "misdirect": uploads["c"],
        "replay": relayed(federation, (4, 4, 4))[1]["b"],
        "drop": [],
        "resize": uploads["b"],
    }
    assert refusal(sites["a"].open, sent[change], {}) == "altered_sum"
    assert refusal(sites["a"].open, uploads["b"], {}) == "out_of_order"


def test_residues_add_up_and_their_carries_do_not_show_how_many_sites_added_to_them():
    federation, random, carries = Federation(), np.random.default_rng(0), []
    for adding in ("a", "abc"):
        own = {name: random.integers(0, MODULUS, SIZE) * (name in adding) for name in "abc"}
        sites = {n: Residues(i, federation.trust, own[n]) for n, i in federation.identities.items()}
        # An attempt that was given up leaves nothing behind.
        uploaded(sites)
        roster, total = uploaded(sites)
        sealed, masked = {name: reveal(sites, name, roster) for name in sites}, total.close()
        assert np.array_equal(sites["a"].open(masked, sealed), sum(own.values()) % MODULUS)
        carries.append(np.mean(Counts.open(sites["b"], masked, sealed) // MODULUS))
    assert carries == pytest.approx([1, 1], abs=0.05)


def tag_in(site, sealed):
    """What another site of the roster can read."""
    key = site._derive(site._sites_key, "seal", site._identity.name)
    return int.from_bytes(AESGCM(key).decrypt(bytes(12), sealed, None)[:TAG_BYTES], "big")


@pytest.mark.parametrize("same_key", [True, False])
def test_a_peer_learns_no_tag_but_that_of_the_total_even_if_it_deals_two_keys(same_key):
    """Or it could test guesses at one site's vector."""
    sites = Federation().counts()
    roster, _ = uploaded(sites)
    a, b, c = sites.values()
    if not same_key:
        other = AESGCM(a._derive(a._secrets["c"], "key")).encrypt(bytes(12), bytes(32), None)
        a.sealed_keys["c"] = other
    # What a knows: the masks that it shares with each, under the key that it dealt to that one.
    shared = [
        int.from_bytes(a._derive(a._secrets[peer], "tag", key, "a", peer), "big")
        for peer, key in (("b", a._sites_key), ("c", a._sites_key if same_key else bytes(32)))
    ]
    seen = [tag_in(sites[name], reveal(sites, name, roster)) for name in "bc"]
    vector = np.array([7, -2, 2**40]).view(np.uint64)
    true = [site._tag([vector]) for site in (b, c)]
    assert not add_up(seen[0] + shared[0], 1, true[0])
    doubled = b._tag([2 * vector])
    of_both = doubled if same_key else sum(true)
    # `of_both` may lack the dropped bits of two tags.
    assert any(add_up(sum(seen) + sum(shared), 2, of_both + n * 2**128) for n in (0, 3)) == same_key
