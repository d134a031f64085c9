"""What a result knows beside its counts by function. Features add fields here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Extras:
    """A field is None where it was not measured, or does not apply."""

    first_run: int | None = None  # its instructions, where the counted run is a small part of them
    repeated: int | None = None  # how many of the instructions are the turns of a `rep` prefix


NO_EXTRAS = Extras()
