"""Exact work on streams far longer than the window.

    sources -> intake -> the log -> reduction (a checked script) or prose (the model) -> the state

`stream` drives the whole. `intake` and `reduction` need no model, and can be used by themselves.
"""
