"""`compare`: the diff of two git revisions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from instrbench.errors import ReadError
from instrbench.gate import allowances
from instrbench.gate.allowances import Allowance
from instrbench.gate.result import BenchmarkDiff, Diff, Verdict
from instrbench.host.git import WORKING_TREE, Repository, Revision
from instrbench.host.messages import plural, some
from instrbench.results.names import matches, owner_of
from instrbench.results.warnings import BLOCKING
from instrbench.workflows.revisions import BrokenBase, Revisions
from instrbench.workflows.sides.checkout import BuildError, checkout
from instrbench.workflows.sides.side import Side

_SWITCHES = ("memory", "time", "first_run")  # of figures. None is on too.
_RULES = ("leave_out", "warmup", "strict", "ignore_warnings")  # They can hide a change's cost.
_REPAIR = (
    "If this change repairs the base, put the following in a commit's message or the pull "
    f"request's description.\n{allowances.KEY}: any *"
)


def compare(
    revisions: Revisions,
    base_ref: str,
    head_ref: str | None = None,
    allowed: Sequence[Allowance] = (),
    description: str = "",
) -> Diff:
    """Count the head's suite in both revisions.

    The default head is the working tree, and the base is then where that forked from `base_ref`.
    Lines in the commits between them and in the `description` accept changes, as `allowed` does.
    """
    repository = revisions.repository
    named = repository.resolve(base_ref)
    base = _fork(repository, named) if head_ref is None else named
    head = WORKING_TREE if head_ref is None else repository.resolve(head_ref)
    revisions = _with_the_bases_checks(revisions, base, head)
    first, last = str(base.commit), head.commit or repository.find("HEAD")
    messages = repository.messages(first, last) if last else []
    written, notes = allowances.read([*messages, ("the description", description)])
    allowed = [*allowed, *written]
    try:
        old, new = revisions.count_pair(base, head, revisions.suite_of(head, base), traces=True)
    except BrokenBase as error:
        if "any *" not in map(str, allowed):
            raise BuildError(f"{error}\n{_REPAIR}") from None
        old, new = error.sides
        notes.append(f"The base was not counted: {error.cause}.")

    former = revisions.diff_by_former_limits(old, new)
    result = _with_work_left_out(revisions.diff(old, new), old, new)
    result = allowances.apply(result, allowed, former)

    if changed := old.settings_unlike(new, _RULES):
        names = ", ".join(f"`{name.replace('_', '-')}`" for name in changed)
        notes.append(
            f"This change edits what the gate looks at: {names}. The new settings were used, "
            "but a warning that blocks is ignored only from the next change on."
        )
    if base != named:
        notes.append(f"The base is {base.name}, where HEAD forked from {named.name}.")
    if last:
        uncommitted = head is WORKING_TREE and repository.is_dirty()
        notes += _history(repository, first, last, uncommitted, result)
    return allowances.with_lines_to_paste(result, old.benchmarks | new.benchmarks).with_notes(
        *notes
    )


def _with_the_bases_checks(revisions: Revisions, base: Revision, head: Revision) -> Revisions:
    """Keep the figures and blocking warnings that the change turns off. They may show its cost."""
    changed = {file.name for file in revisions.repository.changed(base, head)}
    if changed.isdisjoint({"instrbench.toml", "pyproject.toml"}):
        return revisions
    with checkout(revisions.repository, base) as copy:
        before, now = revisions.project.own_settings(copy), revisions.measuring.settings
    if before is None:
        return revisions
    off = [n for n in _SWITCHES if getattr(now, n) is False and n not in revisions.flags]
    blocking = {*BLOCKING, "uncounted-work"} - {*before.ignore_warnings}
    return revisions.changing(
        **{name: getattr(before, name) for name in off},
        ignore_warnings=tuple(code for code in now.ignore_warnings if code not in blocking),
    )


def _with_work_left_out(result: Diff, base: Side, head: Side) -> Diff:
    """Make incomparable the benchmarks of which the change's `leave-out` setting counts less."""

    def kinds(side: Side, name: str) -> set[str]:
        table = side.settings.leave_out if side.settings else {}
        names = name, owner_of(name, side.benchmarks) or name
        return {kind for p in table if any(matches(p, n) for n in names) for kind in table[p]}

    def checked(row: BenchmarkDiff) -> BenchmarkDiff:
        added = kinds(head, row.name) - kinds(base, row.base_name or row.name)
        if row.delta is None or not added:
            return row
        reason = (
            f"This change adds {some(sorted(added))} to its `leave-out`, which may hide a cost."
        )
        return replace(row, verdict=Verdict.INCOMPARABLE, reasons=(*row.reasons, reason))

    return replace(result, benchmarks=tuple(map(checked, result.benchmarks)))


def _fork(repository: Repository, named: Revision) -> Revision:
    """The last commit of `named` that the working tree has, also in the middle of a merge."""
    assert named.commit is not None
    heads = list(filter(None, map(repository.find, ("HEAD", "MERGE_HEAD"))))
    if fork := repository.merge_base(named.commit, *heads) if heads else named.commit:
        return named if fork == named.commit else Revision(fork[:7], fork)
    # A shallow clone cannot tell. CI jobs fetch the one commit that they know to be the fork.
    hint = repository.shallow_hint()
    is_hash = named.commit.startswith(named.name)
    if hint and (is_hash or f"\nparent {named.commit}\n" in repository.header(heads[0])):
        return named
    raise ReadError(
        f"The commit at which HEAD forked from {named.name} was not found. "
        + (hint or f"To compare the two as they are, name both: `compare {named.name} HEAD`.")
    )


def _history(
    repository: Repository, old: str, new: str, uncommitted: bool, result: Diff
) -> Iterator[str]:
    """Notes on what lies between the two sides' commits."""
    regressed = any(row.verdict is Verdict.REGRESSED for row in result.benchmarks)
    if not result.passed and repository.is_cut_off(old, new):
        yield f"Not every commit was searched for acceptances. {repository.shallow_hint()}"
    if old == new:
        if not uncommitted:
            yield f"Both sides are the same commit, {old[:7]}."
    elif behind := repository.distance(new, old):
        if fork := repository.merge_base(old, new):
            yield (
                f"The base has {plural(behind, 'commit')} that the head lacks, and the diff "
                f"undoes that work. `instrbench compare {fork[:7]}` starts where the two forked."
            )
    elif regressed and (ahead := repository.distance(old, new)) > 1:
        yield (
            f"{ahead:,} commits lie between the two sides. "
            f"`instrbench bisect {old[:7]} {new[:7]}` finds the one that crossed the limit."
        )
    elif regressed and not uncommitted:
        yield f"The one commit between the two sides is {repository.title(new)}"
