"""What a result knows beside its counts by function. Features add fields here."""

from dataclasses import dataclass

from instrbench.model.memory import Memory
from instrbench.model.time import Time


@dataclass(frozen=True)
class Extras:
    """A field is None where it was not measured, or does not apply."""

    first_run: int | None = None  # its instructions, where the counted run is a small part of them
    repeated: int | None = None  # how many of the instructions are the turns of a `rep` prefix
    memory: Memory | None = None
    time: Time | None = None
    untimed: str | None = None  # why there is no time, though one was asked for


NO_EXTRAS = Extras()
