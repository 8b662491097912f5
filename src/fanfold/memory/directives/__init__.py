"""Directives: standing instructions given in passing, kept word for word once they fold.

`authorship` finds a person's own words, `spotting` the instructions in them, and `follow_ups` what
later words say of those. Each is a note in the window. It costs nothing while its own message is on
show, and after that stands before the summaries, as far as the directives' share goes.
"""
