"""The languages of a Timer's statement."""

from enum import Enum


class Language(Enum):
    PYTHON = 0
    CPP = 1
    C = 2
    RUST = 3
