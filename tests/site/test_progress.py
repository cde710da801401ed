from fedicd.models.pulse import STEP
from fedicd.site.progress import Progress
from fedicd.site.state_folder import SiteState


def test_waiting_for_the_phrase_weights_is_training_but_no_step(tmp_path):
    progress = Progress(SiteState(tmp_path), "job")
    with progress.working(lambda: False):
        for activity in ["reading notes", STEP, STEP, *["training phrase weights"] * 3]:
            progress.pulse(activity, 0, 1)
        assert progress._status.activity == "training"
    assert progress._status.training_steps == 2
