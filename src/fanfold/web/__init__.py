"""The server and its pages. Visitors reach rooms; all else is the operator's."""

from fanfold.web.app import create_app
from fanfold.web.guard import Access

__all__ = ["Access", "create_app"]

SUBMODULES = ("catalog", "monitoring", "server")
