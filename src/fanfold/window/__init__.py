"""From the log to the prompt: what to fold, what to recall, and how to lay it out.

Decisions are made on a `Draft`, a window held in memory. Only `keeper` writes one back.
"""
