"""Components that tests plant in a kit, to make real NVFlare processes misbehave or tell."""

import pickle
from pathlib import Path

import numpy as np
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.shareable import Shareable

from fedicd.flare.executor import SiteExecutor
from fedicd.protocol.replies import Masked, RoundScores


class RogueExecutor(FLComponent):
    """Makes the site's executor answer with something other than the protocol's reply."""

    def __init__(self, behaviour, text):
        super().__init__()
        honest = SiteExecutor.execute

        def execute(executor, *arguments):
            reply = honest(executor, *arguments)
            if behaviour == "raise":
                raise ValueError(text)
            if behaviour == "metrics":
                return Shareable(RoundScores(scores={text: 0.5}).pack())
            if '"masked_vector"' in reply["header"]:
                plain = [
                    np.resize(np.frombuffer(text.encode(), np.uint8), a.nbytes).view(a.dtype)
                    for a in reply["arrays"]
                ]
                return Shareable(Masked(arrays=plain).pack())
            return reply

        SiteExecutor.execute = execute


class Wiretap(FLComponent):
    """Records every result whole, as it reaches the server's job process."""

    def __init__(self, file):
        super().__init__()
        self._file = Path(file)

    def handle_event(self, event_type, fl_ctx):
        if event_type == "_before_task_result_filter":
            result = fl_ctx.get_prop(FLContextKey.TASK_RESULT)
            peer = fl_ctx.get_peer_context().get_all_public_props()
            with self._file.open("ab") as file:
                file.write(repr((dict(result), peer)).encode() + pickle.dumps(result.get("arrays")))
