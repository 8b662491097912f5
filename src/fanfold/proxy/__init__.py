"""The proxy: a client resends its whole history, and the model gets a prompt that fits.

In the order that a request meets them:

    routes        HTTP in
    exchange      one request from start to finish
    side_calls    requests that are not turns
    relay         a prompt as a request, and its answer on the way back
    passthrough   the relay to a server that has the client's format
    translation   the relay to any other model
    writers       a translated reply, in the client's format
    upstream      the model's server, and which key goes to it
    reply_filter  keeping our markup out of the answer
    splicing      keeping the recall tool's rounds out of it
    delivery      HTTP out, with keep-alives
    wrapping      all of this inside an SDK's client, with no server
"""

from fanfold.proxy.routes import mount
from fanfold.proxy.upstream import OWN_KEY, Proxy
from fanfold.proxy.wrapping import wrap

__all__ = ["OWN_KEY", "Proxy", "mount", "wrap"]


SUBMODULES = ("activity",)
