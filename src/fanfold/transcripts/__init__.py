"""Other tools' transcripts in, ours out. Everything here deals in OpenAI-shaped messages."""

from fanfold.transcripts.importing import add
from fanfold.transcripts.masking import masked
from fanfold.transcripts.openai import dumps
from fanfold.transcripts.reading import FORMATS, Transcript, read
from fanfold.transcripts.source import Problem

__all__ = ["FORMATS", "Problem", "Transcript", "add", "dumps", "masked", "read"]
