"""Running a client against a proxy of its own.

access    the secret that lets it, and no one else, use the proxy
clients   how each known client is pointed at the proxy
sizing    the window that it needs
process   the terminal, signals and exit status
tracking  which conversation it is in
"""

from fanfold.launch.access import ClientKey
from fanfold.launch.clients import CLIENTS, STATUS_FILE, Invocation, Launcher, client_for
from fanfold.launch.process import run
from fanfold.launch.sizing import advice, larger_window
from fanfold.launch.tracking import Tracker

__all__ = [
    "CLIENTS",
    "STATUS_FILE",
    "ClientKey",
    "Invocation",
    "Launcher",
    "Tracker",
    "advice",
    "client_for",
    "larger_window",
    "run",
]
