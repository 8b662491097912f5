"""The proxy: a client resends its whole history, and the model gets a prompt that fits.

In the order that a request meets them:

    routes        HTTP in
    exchange      one request from start to finish
    side_calls    requests that are not turns
    relay         sending the prompt on, and reading the answer
    upstream      the model's server, and which key goes to it
    reply_filter  keeping our markup out of the answer
    delivery      HTTP out, with keep-alives
"""

from fanfold.proxy.routes import mount
from fanfold.proxy.upstream import Proxy

__all__ = ["Proxy", "mount"]

SUBMODULES = ("activity",)
