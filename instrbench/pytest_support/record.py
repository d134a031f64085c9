"""What a test tells the session about one count, as text that can cross from a worker."""

import json
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Record:
    name: str  # distinct within the run
    baseline: str | None = None  # the name that it was checked under
    old: int | None = None
    new: int | None = None
    limit: str | None = None
    outcome: str = ""  # a verdict, or what became of its baseline
    passed: bool = True
    written: str | None = None  # the file
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    artifact: str | None = None  # the whole result, if the run is to be saved

    def encode(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def decode(cls, text: str) -> "Record":
        return cls(**json.loads(text))
