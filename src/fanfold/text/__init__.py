"""Text in and out of prompts: escaping, dates, excerpts, masks and encodings."""

SUBMODULES = ("dates", "encoding", "excerpts", "markers", "markup", "masks")
