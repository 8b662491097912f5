"""Directives: standing instructions given in passing, kept word for word once they fold.

`spotting` finds them in a message and `lifting` decides what a later message ends. Each is a note
in the window. It costs nothing while its own message is on show, and after that stands before the
summaries, as far as the directives' share of the budget goes.
"""
