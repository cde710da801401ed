"""A round's update: how far this site's training moved the shared model."""

from fedicd.models.training.dp_sgd import PrivateGradients
from fedicd.protocol.tasks import Contribute
from fedicd.secagg.fixed_point import Tensors
from fedicd.site.sums.sum import OpenSum, Protection


class ExactUpdate(OpenSum):
    protection = Protection.EXACT

    def contribute(self, task: Contribute) -> Tensors:
        return self.state.model.train(task.round, None)


class NoisedUpdate(OpenSum):
    """Every step of DP-SGD has its own noise, so the update needs no more."""

    protection = Protection.NOISED

    def contribute(self, task: Contribute) -> Tensors:
        model, use = self.state.model, self.state.spending.plan[0]["train"]
        model.prepared()
        clip = self.state.settings.dp.clip
        gradients = PrivateGradients(model.objective, use.mechanism, clip, len(use.subjects))
        return model.train(task.round, gradients)
