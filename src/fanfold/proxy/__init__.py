"""The proxy: a client resends its whole history, and the model gets a prompt that fits.

In the order that a request meets them:

    routes        HTTP in
    live          the conversations that are in use
    exchange      one request from start to finish
    side_calls    requests that are not turns
    relay         a prompt as a request, and its answer on the way back
    passthrough   the relay to a server that has the client's format
    translation   the relay to any other model
    upstream      the model's server, and which key goes to it
    reply_filter  keeping our markup out of the answer
    splicing      keeping the recall tool's rounds out of it
    delivery      the answer, or a failure in its place
    keep_alive    HTTP out
    wrapping      all of this inside an SDK's client, with no server
"""

from fanfold.proxy.live import Proxy
from fanfold.proxy.routes import mount
from fanfold.proxy.upstream import OWN_KEY
from fanfold.proxy.wrapping import wrap

__all__ = ["OWN_KEY", "Proxy", "mount", "wrap"]


SUBMODULES = ("activity",)
