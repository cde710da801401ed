"""Which models a site may train on, score and keep: those that are the true sum of the rounds.

A site knows that of a model if it verified the round's total itself, or if enough peers signed
that they did.
"""

from fedicd.digest import digest
from fedicd.dp.guarantee import Guarantee
from fedicd.protocol.refusals import Refused
from fedicd.protocol.signatures import BundleSignature, RoundProof, bundle_statement
from fedicd.secagg.identity import Identity, Trust
from fedicd.secagg.messages import SiteSignature
from fedicd.site.admission import Admitted
from fedicd.site.audit import AuditLog
from fedicd.site.checkpoint import Inherited, SiteCheckpoint


class VerifiedModels:
    def __init__(
        self,
        job: Admitted,
        checkpoint: SiteCheckpoint,
        audit: AuditLog,
        identity: Identity,
        trust: Trust,
    ) -> None:
        self._job = job
        self._checkpoint = checkpoint
        self._audit = audit
        self._identity = identity
        self._trust = trust

    def sign_round(self, number: int, model: bytes, privacy: Guarantee) -> SiteSignature:
        """For a model that this site has just added up from a verified total."""
        statement = self._statement(number, model, privacy)
        self._checkpoint.keep_verified(number, statement.hex())
        return self._identity.sign("round", statement)

    def sign_bundle(self, bundle: bytes) -> BundleSignature:
        inherited = self._checkpoint.record.inherited
        rounds = inherited.rounds if inherited else 0
        signed = self._identity.sign("bundle", bundle_statement(bundle, rounds))
        return BundleSignature(signed=signed, unverified_rounds=rounds)

    def is_peers(self, signature: BundleSignature, bundle: bytes) -> bool:
        statement = bundle_statement(bundle, signature.unverified_rounds)
        return bool(self._trust.signers([signature.signed], "bundle", statement))

    def require(
        self, number: int, model: bytes, proof: RoundProof | None, privacy: Guarantee
    ) -> None:
        """Refuses unless `model` is that of round `number`, and `privacy` covers its training."""
        if number and proof:
            self._require_proof(number, model, proof, privacy)
        record = self._checkpoint.record
        if not record.opening and record.inherited is None:
            self._inherit(0 if proof else number, model)
        if number and not proof:
            self._require_inherited(number, model)

    def _statement(self, number: int, model: bytes, privacy: Guarantee) -> bytes:
        stage = self._job.terms, self._checkpoint.record.opening
        return digest(*stage, str(number), model, privacy.model_dump_json(exclude_defaults=True))

    def _stands_for(self, last_changed: int, number: int) -> bool:
        """Under DP all skip a round whose ε went on a lost sum, which one site cannot know."""
        return last_changed == number or (self._job.settings.private and last_changed < number)

    def _require_proof(
        self, number: int, model: bytes, proof: RoundProof, privacy: Guarantee
    ) -> None:
        if not self._stands_for(proof.round, number):
            raise Refused("unverified_model", f"it is of round {proof.round}, and not {number}")
        statement = self._statement(proof.round, model, proof.privacy)
        if self._checkpoint.record.verified.get(proof.round) != statement.hex():
            signers = self._trust.signers(proof.signatures, "round", statement)
            # So many, were they to lie, could also work out this site's part of any sum.
            if len(signers) < self._trust.fewest_sites - 1:
                raise Refused("unverified_model", f"only {len(signers)} sites have signed it")
        if privacy.joined(proof.privacy) != privacy:
            raise Refused("unverified_model", "its ε is larger than the server states")

    def _inherit(self, number: int, model: bytes) -> None:
        """Once, for a stage that the first release began, which verified no model.

        A model that the site validated then must be that very one. Only for a round whose model it
        cannot have recorded does it take the server's word, for the last time.
        """
        models = {n: known.model for n, known in self._checkpoint.record.validated.items()}
        last, unscored = max(models, default=0), _unscored_rounds(self._audit)
        if self._job.settings.private:
            # Most rounds are not validated, and the last may have been skipped.
            unrecorded = bool(unscored & {number, number - 1})
        else:
            unrecorded = number == last + 1 and number in unscored
        if number and (unrecorded or self._trust.allow_absent_sites):
            models.setdefault(number, model.hex())
        self._checkpoint.keep_inherited(Inherited(rounds=max(models, default=0), models=models))

    def _require_inherited(self, number: int, model: bytes) -> None:
        inherited = self._checkpoint.record.inherited
        known = inherited.models.items() if inherited else ()
        if not any(own == model.hex() and self._stands_for(n, number) for n, own in known):
            raise Refused("unverified_model", "no site has signed it")


def _unscored_rounds(audit: AuditLog) -> set[int]:
    """Those of any job in which the first release gave up an update, and then no scores.

    Only that release wrote entries of format 1, so no server can add to these now.
    """
    rounds: set[tuple[str, int]] = set()
    for _, entry, _ in audit.read():
        if entry and entry.format == 1 and entry.kind in ("seed", "round_scores"):
            change = rounds.add if entry.kind == "seed" else rounds.discard
            change((entry.job, int(entry.step.split()[-1])))
    return {number for _, number in rounds}
