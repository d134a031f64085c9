"""One benchmark, in a child of the worker."""

from __future__ import annotations

import _tracemalloc
import gc
import marshal
import os
import sys

from instrbench.errors import UsageError
from instrbench.worker import _native
from instrbench.worker.captures import Captures

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable
    from typing import Any, NoReturn

    from instrbench.worker.messages import Job, Report
    from instrbench.worker.spec import Spec

    Call = tuple[Callable[..., object], tuple[Any, ...], dict[str, Any]]
    Awaiter = Callable[[Awaitable[Any]], Any]
    Prepare = Callable[[], Call]  # runs the set-up, and returns the call to count
    Run = Callable[[Job, "Reporter"], None]  # a runner's way to do a job

_Function: Any = type(lambda: None)
_ALLOW_TOP_LEVEL_AWAIT = 0x2000
_MEMOISED = (
    "memoised",
    "The callable is memoised, so the counted runs only look its result up. "
    "Pass its `cache_clear` as `setup`, or count its `__wrapped__`.",
)
# The fresh heap must be the only allocator, used under one lock.
_NEED_NATIVE_HEAP = ("_interpreters", "_xxsubinterpreters")
# From 3.14, concurrent.futures imports the first only to see that it exists, and so does asyncio.
_NEED_IT_BESIDE_FUTURES = ("concurrent.interpreters", "_xxsubinterpreters")


class Again(BaseException):
    """Asks for the job to be run again, with these changes."""


def serve(specs: dict[str, Spec], compiled: list[str], may_fork: bool, run: Run | None) -> NoReturn:
    """Fork for each job, run it in the child, and leave its report in the job's folder."""
    random = sys.modules.get("random")
    # A fork reseeds `random`.
    state = random.getstate() if random and hasattr(random, "getstate") else None
    heap_is_free = not _tracemalloc.is_tracing()
    imported = len(sys.modules)
    compiled.clear()
    gc.collect()
    gc.freeze()

    folder = _native.serve(may_fork)
    if random and state:
        random.setstate(state)
    with open(folder + b"job", "rb", buffering=0) as file:
        job = marshal.loads(file.read())
    _native.reopen_files()
    gc.collect()  # Empties the interpreter's free lists, which hold blocks of the old heap.
    fresh = job["heap"] == "fresh" and heap_is_free and _native.use_fresh_heap()
    report = Reporter(folder + b"report", "fresh" if fresh else "native", compiled, imported)
    process = os.getpid()
    try:
        if "tracked" in job:
            from instrbench.worker import tracking

            tracking.start(folder)
        if "watches" in job:
            from instrbench.worker import entered

            entered.start(job["watches"])
        if run:
            run(job, report)
        else:
            found = count_timer(job, specs, report)
            report.write(**found)
    except Again as again:
        report.write(again=again.args[0])
    except BaseException as error:
        if os.getpid() != process:
            os._exit(0 if isinstance(error, SystemExit) and not error.code else 1)
        from instrbench.worker.tracebacks import describe

        sources = {f"<{key}>": job[key] for key in ("stmt", "setup") if job[key] is not None}
        report.write(error=describe(error, sources))
    os._exit(0)


class Reporter:
    """What the host reads when the job has ended."""

    def __init__(self, path: bytes, heap: str, compiled: list[str], imported: int) -> None:
        self.path, self.heap, self.compiled, self.imported = path, heap, compiled, imported
        self.warnings: list[tuple[str, str]] = []

    def write(self, **more: object) -> None:
        modules = _last(self.imported)
        report = dict(heap=self.heap, warnings=self.warnings, modules=modules, **more)
        report["cold"] = bool(self.compiled)
        has_futures = "concurrent.futures" in sys.modules
        signs = _NEED_IT_BESIDE_FUTURES if has_futures else _NEED_NATIVE_HEAP
        if self.heap == "fresh" and any(name in sys.modules for name in signs):
            report["again"] = {"heap": "native"}
        with open(self.path, "wb") as file:
            file.write(marshal.dumps(report))


def _last(start: int) -> list[str]:
    """The names in sys.modules from index `start`. Copying all would leave a hole in malloc."""
    return [name for index, name in enumerate(sys.modules) if index >= start]


def module_files(start: int) -> list[str]:
    """The files of sys.modules from index `start`, read without waking a lazy module."""
    modules = [m for m in list(sys.modules.values())[start:] if issubclass(type(m), type(sys))]
    files = [object.__getattribute__(module, "__dict__").get("__file__") for module in modules]
    return [file for file in files if type(file) is str]


def count_timer(
    job: Job,
    specs: dict[str, Spec],
    report: Reporter,
    in_place: tuple[dict[str, Any], Callable[[Prepare], Prepare]] | None = None,
) -> Report:
    """Count a Timer. `in_place` holds its live objects, and a wrapper that adds its arguments."""
    awaiter: Awaiter = _refuse_coroutine
    if job["awaits"]:
        import asyncio

        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        awaiter = loop.run_until_complete

    if job["recursion_limit"]:
        sys.setrecursionlimit(job["recursion_limit"])
    namespace: dict[str, Any] = {"__name__": "__instrbench__"}
    exec(job["prologue"], namespace)
    objects = in_place[0] if in_place else _live_objects(job, specs)
    prepare = _preparer(job, objects, namespace, awaiter, report.warnings)
    if in_place:
        prepare = in_place[1](prepare)
    del objects
    empty: Callable[[], object] = _nothing if job["awaits"] else lambda: None
    if job["stmt"] is not None and not job["awaits"]:
        empty = _compile("pass", "<stmt>", namespace)
    return count_call(job, prepare, report, awaiter, namespace, empty)


def count_call(
    job: Job,
    prepare: Prepare,
    report: Reporter,
    awaiter: Awaiter,
    namespace: dict[str, Any],
    empty: Callable[[], object],
) -> Report:
    """Count the call that `prepare` gives. The process ends here unless there is more to report."""
    if job["probe"]:
        from instrbench.worker.iterators import leaves_an_iterator

        return {"unconsumed": leaves_an_iterator(prepare(), awaiter, namespace, job["unread"])}
    if not job["request"]:
        report.write()
    prepare = _watched(job, prepare, namespace, report)
    if "watches" in job:
        prepare = sys.modules["instrbench.worker.entered"].watching(prepare)
    watched = sys.modules, report.warnings, report.compiled
    _native.count(prepare, empty, awaiter, job["hooked"], watched)
    return finish_count(report)


def finish_count(report: Reporter) -> Report:
    sys.settrace(None)  # What a traced test does after its calls is not counted.
    edges, overflowed, lines = _native.frame_edges()
    named: Any = [
        (*edge, *((c.co_filename, c.co_qualname, c.co_firstlineno) if c else ("", "", 0)))
        for *edge, c in edges
    ]
    files = module_files(report.imported)
    return {"edges": named, "overflowed": overflowed, "lines": lines, "files": files}


def _watched(job: Job, prepare: Prepare, namespace: dict[str, Any], report: Reporter) -> Prepare:
    """Wrap `prepare`, to note what the first run imports and whether it leaves an iterator."""
    imported = 0

    def watched_prepare() -> Call:
        # The size of this closure sets the addresses of the user's objects, and so stored counts.
        nonlocal imported, job
        call = prepare()
        imported = imported or len(sys.modules)
        return call

    def after_first_run(gave_iterator: bool) -> None:
        for name in job["unread"]:
            gave_iterator |= hasattr(type(namespace.get(name)), "__next__")
        if gave_iterator or len(sys.modules) > imported:
            folder = os.path.dirname(report.path) + b"/first"
            os.makedirs(folder, exist_ok=True)
            with open(folder + b"/report", "wb") as file:
                file.write(marshal.dumps({"modules": _last(imported), "iterator": gave_iterator}))

    _native.watch(after_first_run)
    return watched_prepare


def _live_objects(job: Job, specs: dict[str, Spec]) -> dict[str, Any]:
    if job["payload"]:
        from instrbench.worker.copies import unpack

        objects = unpack(job["payload"])
        if "main" in objects:
            vars(sys.modules["__main__"]).update(objects["main"])
        return objects
    if job["name"] is None:
        return {}
    if job["name"] not in specs:
        raise UsageError(
            "The suite did not define this benchmark when it was imported again. "
            "Give its benchmarks the same names on every import."
        )
    return specs[job["name"]].live_objects()


def _preparer(
    job: Job,
    objects: dict[str, Any],
    namespace: dict[str, Any],
    awaiter: Awaiter,
    warnings: list[tuple[str, str]],
) -> Callable[[], Call]:
    """A function that runs the set-up, and returns the call to count."""
    stmt, setup = objects.get("stmt"), objects.get("setup")
    inputs = objects.get("globals", {}), objects.get("args", ()), objects.get("kwargs", {})
    if job["stmt"] is not None:
        stmt = _compile(job["stmt"], "<stmt>", namespace)
    if job["setup"] is not None:
        setup = _compile(job["setup"], "<setup>", namespace)
    has_setup = job["setup"] not in ("", "pass")

    copy_inputs = captures = None
    if job["rerun_setup"] and any(inputs):
        from instrbench.worker.copies import copier

        copy_inputs = copier(inputs, warnings)
    if job["restores"]:
        callables = [objects[key] for key in ("stmt", "setup") if key in objects]
        captures = Captures(callables)
    warnings += job["warnings"]
    runs = 0

    def prepare() -> Call:
        nonlocal runs, captures
        runs += runs < 3  # An int over 256 is allocated, and would make later runs weigh more.
        if runs == 1 and not has_setup and job["first_run"] and hasattr(stmt, "cache_info"):
            warnings.append(_MEMOISED)
        if captures and runs == 2:
            used_up = captures.review()
            if not used_up and captures.has_touched_objects:
                raise Again({"restores": False})
            captures = captures if used_up else None
        if captures and runs > 1:
            captures.restore()
        variables, args, kwargs = copy_inputs() if copy_inputs else inputs
        namespace.update(variables)
        assert setup is not None
        made = setup()
        if type(made).__name__ == "coroutine":
            made = awaiter(made)
        if stmt is not None:
            takes_it = job["setup"] is None and job["stmt"] is None and _takes(stmt, made)
            return stmt, (made, *args) if takes_it else args, kwargs
        if not callable(made):
            raise UsageError(
                f"A @benchmark function does the set-up and returns what to count, but this one "
                f"returned {type(made).__name__}. End it with `return lambda: work(...)`."
            )
        return made, (), {}

    return prepare


def _takes(stmt: Callable[..., object], made: object) -> bool:
    """Whether to pass `stmt` the set-up's result. None is passed only if `stmt` needs it."""
    if made is not None:
        return True
    code = getattr(stmt, "__code__", None)
    given = len(getattr(stmt, "__defaults__", None) or ()) + hasattr(stmt, "__self__")
    return code is not None and code.co_argcount > given


def _compile(source: str, file: str, namespace: dict[str, Any]) -> Callable[[], object]:
    """Module-level code as a function: it reads and binds the names of `namespace`."""
    try:
        # An expression returns its value, which may be something to await.
        code = compile(source, file, "eval", _ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError:
        code = None
    code = code or compile(source, file, "exec", _ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    function: Callable[[], object] = _Function(code, namespace)
    return function


def _refuse_coroutine(_: Awaitable[Any]) -> NoReturn:
    """Ask for the job to be run again with an event loop, which must exist before counting."""
    raise Again({"awaits": True})


async def _nothing() -> None:
    pass
