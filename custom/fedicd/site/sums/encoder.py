"""The end of pretraining: each site keeps the encoder, and states its digest."""

from fedicd.files import atomic_folder
from fedicd.models.encoders.store import new_result
from fedicd.models.training.pretraining import Pretraining
from fedicd.protocol.replies import Accepted
from fedicd.protocol.tasks import Contribute
from fedicd.site.results import own_report, report_own_losses
from fedicd.site.sums.sum import EmptySum, Totals


class KeptEncoder(EmptySum):
    def release(self, task: Contribute, totals: Totals) -> Accepted:
        state, pretraining = self.state, self.state.model.objective
        assert isinstance(pretraining, Pretraining)
        folder = new_result(state.site_state.folder, state.settings.name)
        with atomic_folder(folder, private=True) as draft:
            kept = pretraining.save(draft / "encoder", state.guarantee).digest
            report = own_report(state.job, state.name)
            report_own_losses(draft, report, pretraining.own_losses, task.round, kept)
        return Accepted(encoder_digest=kept)
