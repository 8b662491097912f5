"""The proxy: a client resends its whole history, and the model gets a prompt that fits.

In the order that a request meets them:

    routes      HTTP in
    state       what requests share
    wire        what differs between the OpenAI and Anthropic formats
    history     a request as messages with fingerprints
    exchange    one request from start to finish
    matching    which log a history belongs to
    side        requests that are not turns
    seat        bringing that log up to date, and keeping the reply's place in it
    relay       the upstream, as a model that passes on its answer untouched
    upstream    the model's server, and which key goes to it
    delivery    HTTP out, with keep-alives
"""

from fanfold.proxy.routes import mount
from fanfold.proxy.state import Proxy

__all__ = ["Proxy", "mount"]
