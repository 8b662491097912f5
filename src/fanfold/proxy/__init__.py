"""The proxy: a client resends its whole history, and the model gets a prompt that fits.

routes      HTTP in
wire        what differs between the OpenAI and Anthropic formats
history     a request as messages with fingerprints
matching    which log a history belongs to
seat        bringing that log up to date, and keeping the reply's place in it
side        requests that are not turns
exchange    one request from start to finish
upstream    the model's server, and which key goes to it
relay       the upstream, as a model that passes on its answer untouched
delivery    HTTP out, with keep-alives
"""

from fanfold.proxy.exchange import Proxy
from fanfold.proxy.routes import mount

__all__ = ["Proxy", "mount"]
