"""What a benchmark is, apart from what it counted."""

from collections.abc import Mapping
from dataclasses import dataclass, field

# The way of counting. Results of method 1 still open, but cannot be compared with today's.
METHOD = 2


@dataclass(frozen=True)
class TaskSpec:
    """The part of a definition that PyTorch's Timer has too."""

    stmt: str
    setup: str
    global_setup: str = ""
    label: str | None = None
    sub_label: str | None = None
    description: str | None = None
    env: str | None = None
    num_threads: int = 1

    @property
    def title(self) -> str:
        """The label, else a one-line statement, with the sub-label."""
        suffix = f": {self.sub_label}" if self.sub_label else ""
        if self.label is not None:
            return self.label + suffix
        if "\n" not in self.stmt:
            return self.stmt + suffix
        return f"stmt:{f' ({self.sub_label})' if self.sub_label else ''}\n{_indented(self.stmt)}"

    def setup_str(self) -> str:
        if self.setup in ("", "pass"):
            return ""
        return f"setup:\n{_indented(self.setup)}" if "\n" in self.setup else f"setup: {self.setup}"

    def summarize(self) -> str:
        texts = filter(None, (self.title, self.description, self.setup_str()))
        return "\n".join(text + "\n" if "\n" in text else text for text in texts)


@dataclass(frozen=True)
class Definition:
    """How a benchmark was built and run.

    A result of unknown origin, such as a profile, has none.
    """

    language: str  # "python", "c", "c++", "rust", "command" or "inductor"
    warmup: int = 0
    rerun_setup: bool = False
    sources: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    environ: Mapping[str, str] = field(default_factory=dict)  # only what the user set
    simulate: tuple[str, ...] = ()
    params: Mapping[str, int | float | str] = field(default_factory=dict)  # of `@benchmark`
    function: str | None = None  # the one function of a command that is counted
    code: str | None = None  # a digest of a suite's callables and plain `globals`
    method: int = 1  # A file that does not say is of the first. New results have METHOD.


@dataclass(frozen=True)
class Plan:
    """Which calls of a benchmark are counted, as far as measuring has decided that.

    Both sides of a comparison are counted by one plan. docs/counting.md describes each choice.
    """

    window: int = 1  # how many calls in a row are counted, where they differ
    fresh: bool = False  # whether the set-up runs again after the warm-up
    first_run: bool = False  # whether the very first call is counted too
    warmup: int | None = None  # how many warm-up calls are made. None is not decided yet.

    def __or__(self, other: "Plan") -> "Plan":
        """This plan, with whatever else `other` needs."""
        return Plan(
            self.window if self.window > 1 else other.window,
            self.fresh or other.fresh,
            self.first_run or other.first_run,
            other.warmup if self.warmup is None else self.warmup,
        )


@dataclass(frozen=True)
class Part:
    """Marks a benchmark as a part of another, the whole, as a kernel is a part of its graph.

    The whole's total decides when parts come and go.
    `keys` match parts across artifacts where names shift: the first keys are tried first.
    """

    whole: str
    keys: tuple[str, ...] = ()


def _indented(code: str) -> str:
    return "\n".join(f"  {line}" if line.strip() else line for line in code.split("\n"))
