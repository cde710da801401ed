import pytest

from fedicd.documents import validate
from fedicd.errors import InputError
from fedicd.settings import Settings


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"hidden_size": 64, "head": "linear"}, "use one of those"),
        ({"hierarchy": "hard", "labels": {"level": "letter"}}, "lower `labels.level`"),
        ({"class_weights": True, "dp": {"epsilon": 4}}, "`dp.epsilon` forbids"),
        ({"head": "bigru", "encoder": "none"}, "needs an encoder"),
        ({"head": "mlp", "dp": {"epsilon": 4}}, "Set `labels.list`"),
    ],
)
def test_a_combination_that_cannot_work_is_refused_with_its_remedy(settings, remedy):
    with pytest.raises(InputError, match=remedy):
        validate(Settings, settings, "Settings")
