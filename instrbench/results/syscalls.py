"""System calls, which cost far more than their few instructions.

They are counted as the calls of the C library's wrappers, which every profile holds. Callgrind's
own `--collect-systime` will not do: it goes on counting while collection is off, keeps its counts
when the others are zeroed, and may give one thread's call to another.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from instrbench.results.costs import UNKNOWN, CallCost, Costs, Symbol, standardize


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# How often a thread has to wait depends on the scheduler.
WAITS = _names(
    """futex poll ppoll pselect6 epoll_wait epoll_pwait epoll_pwait2 wait4 waitid clock_nanosleep
    pause sched_yield rt_sigsuspend rt_sigtimedwait semtimedop"""
)
SYNCS = _names("fsync fdatasync msync sync syncfs sync_file_range")  # They wait for a disk.
# These come and go with the heap's layout, with signals, or with Valgrind, which has no vDSO.
_UNSTEADY = WAITS | _names(
    """brk mmap munmap mremap mprotect madvise rt_sigprocmask clock_gettime clock_getres
    gettimeofday time getcpu"""
)
# Beside a wait these depend on the scheduler too: a reader gets what has been written so far, and
# a pool starts a thread, which asks for its id, only if none is idle.
_RACING = _names("read readv recvfrom recvmsg recvmmsg clone clone3 gettid syscall")
_OTHERS = _names(
    """accept accept4 access alarm bind chdir chmod chown chroot close close_range
    connect copy_file_range creat dup dup2 dup3 epoll_create epoll_create1 epoll_ctl eventfd2
    execve execveat faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchown fchownat fcntl
    fdatasync fgetxattr flistxattr flock fremovexattr fsetxattr fstat fstatfs fsync ftruncate getcwd
    getdents64 getegid geteuid getgid getgroups getitimer getpeername getpgid getpgrp getpid getppid
    getpriority getrandom getresgid getresuid getrusage getsid getsockname getsockopt getuid
    getxattr inotify_add_watch inotify_init inotify_init1 inotify_rm_watch ioctl kill lchown
    lgetxattr link linkat listen listxattr llistxattr lremovexattr lseek lsetxattr lstat
    memfd_create mincore mkdir mkdirat mknodat mlock mlockall mq_open mq_timedreceive mq_timedsend
    mq_unlink msgctl msgget msgrcv msgsnd msync munlock munlockall newfstatat openat pidfd_open
    pipe2 prctl pread64 preadv preadv2 prlimit64 process_vm_readv process_vm_writev pwrite64 pwritev
    pwritev2 readahead readlink readlinkat removexattr rename renameat renameat2 rmdir rt_sigaction
    sched_getaffinity sched_getparam sched_getscheduler sched_setaffinity sched_setparam
    sched_setscheduler semctl semget sendfile sendmmsg sendmsg sendto setgid setitimer setpgid
    setpriority setsid setsockopt setuid setxattr shmat shmctl shmdt shmget shutdown sigaltstack
    signalfd4 socket socketpair splice stat statfs statx symlink symlinkat sync sync_file_range
    syncfs sysinfo tee tgkill timer_create timer_delete timer_gettime timer_settime
    timerfd_create timerfd_gettime timerfd_settime times truncate umask uname unlink unlinkat
    utimensat vfork vmsplice write writev"""
)
# The kernel's name for each wrapper. Most have the same.
_KERNEL_NAMES = {name: name for name in _UNSTEADY | _RACING | _OTHERS} | {
    "open": "openat",
    "fstatat": "newfstatat",
    "fxstatat": "newfstatat",
    "xstat": "stat",
    "fxstat": "fstat",
    "lxstat": "lstat",
    "faccessat": "faccessat2",
    "getdents": "getdents64",
    "pread": "pread64",
    "pwrite": "pwrite64",
    "posix_fadvise": "fadvise64",
    "posix_fallocate": "fallocate",
    "utimensat64_helper": "utimensat",
    "pipe": "pipe2",
    "eventfd": "eventfd2",
    "signalfd": "signalfd4",
    "select": "pselect6",
    "pselect": "pselect6",
    "recv": "recvfrom",
    "send": "sendto",
    "Fork": "clone",
    "sigaction": "rt_sigaction",
    "pthread_sigmask": "rt_sigprocmask",
    "sigsuspend": "rt_sigsuspend",
    "sigtimedwait": "rt_sigtimedwait",
    "pthread_kill": "tgkill",
    "sched_getcpu": "getcpu",
    **dict.fromkeys(("tcgetattr", "tcsetattr"), "ioctl"),
    **dict.fromkeys(("getrlimit", "setrlimit", "prlimit"), "prlimit64"),
    **dict.fromkeys(("futex_abstimed_wait_common", "lll_lock_wait", "lll_lock_wake"), "futex"),
}

# The `open` of __GI___open64_nocancel, and the `write` of __libc_write@@GLIBC_2.2.5
_WRAPPER = re.compile(
    r"_*(?:GI_+)?(?:libc_)?(\w+?)(?:64)?(?:_nocancel\w*|_implementation|_private|_new)?(?:[@.].*)?"
)
# /usr/lib/libc.so.6      /lib/ld-linux-x86-64.so.2      /lib/libpthread-2.31.so
_C_LIBRARY = re.compile(r"/(?:libc|libpthread|librt|ld)[-.][^/]*$")
# Code to climb past, beside functions without a name and our own `getrandom`:
# write@plt [???]      std::fs::File::sync_all [app]      _M_sync [/usr/lib/libstdc++.so.6]
_RUNTIME = re.compile(r"@plt |^<?(?:std|core)::|^getrandom |^0x|/lib(?:std)?c\+\+")
# Who calls syscall() for a futex: std::sys::futex::futex_wait, parking_lot::park, or a stripped one
_MAY_WAIT = re.compile(r"(?i)futex|park|lock|wait|wake|notify|sync::|thread::|^0x")
_LONGEST_WRAPPER = 60  # instructions


@dataclass(frozen=True)
class SystemCall:
    """One function's system calls of one kind, over all the counted runs."""

    name: str  # the kernel's, or `syscall` for whatever is made through that function
    caller: str  # the nearest function outside the C library and the language's own
    count: int


def system_calls(costs: Costs) -> tuple[SystemCall, ...]:
    """Find the system calls in costs that still have all their calls, most frequent first."""
    is_static = not any(_in_c_library(symbol.object) for symbol in costs.functions)
    wrappers = {
        symbol: name
        for symbol, cost in costs.functions.items()
        # A static program does not say which of its functions are the library's.
        if _in_c_library(symbol.object)
        or (is_static and symbol.file == UNKNOWN and cost.self[0] <= _LONGEST_WRAPPER * cost.calls)
        if (name := _kernel_name(symbol.function))
    }
    if not wrappers:
        return ()
    made = Counter({symbol: costs.functions[symbol].calls for symbol in wrappers})
    callers: dict[Symbol, dict[Symbol, CallCost]] = defaultdict(dict)
    for (caller, callee), call in costs.calls.items():
        callers[callee][caller] = call
        if caller in wrappers and callee in wrappers:  # as where `stat` only calls `fstatat`
            made[caller] -= call.calls
    found: Counter[tuple[str, str]] = Counter()
    for wrapper, left in made.items():
        for caller, call in sorted(callers[wrapper].items()):
            name = _made_by(caller) if wrappers[wrapper] == "syscall" else wrappers[wrapper]
            count = min(call.calls, left)
            found[name, _own_caller(caller, callers)] += count
            left -= count
        found[wrappers[wrapper], UNKNOWN] += left
    ordered = sorted((+found).items(), key=lambda item: (-item[1], item[0]))
    return tuple(SystemCall(name, caller, count) for (name, caller), count in ordered)


def by_name(calls: Iterable[SystemCall]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for call in calls:
        totals[call.name] += call.count
    return totals


def unsteady(*sides: Iterable[SystemCall]) -> frozenset[str]:
    """The names that the gate leaves out, when it compares results with these calls."""
    waits = any(call.name in WAITS for side in sides for call in side)
    return _UNSTEADY | _RACING if waits else _UNSTEADY


def per_run(total: int, runs: int) -> float:
    """`total / runs`, as a whole number where it is one."""
    return total / runs if total % runs else total // runs


@lru_cache(maxsize=1 << 10)
def _in_c_library(object: str) -> bool:
    return _C_LIBRARY.search(object) is not None


def _kernel_name(function: str) -> str | None:
    found = _WRAPPER.fullmatch(function)
    return _KERNEL_NAMES.get(found[1]) if found else None


def _made_by(caller: Symbol) -> str:
    """Name what `caller` asks of syscall(). It may be a wrapper itself, as our `getrandom` is."""
    guess = "futex" if _MAY_WAIT.search(caller.function) else "syscall"
    return _kernel_name(caller.function) or guess


def _own_caller(symbol: Symbol, callers: Mapping[Symbol, Mapping[Symbol, CallCost]]) -> str:
    """Climb out of the libraries. A profile has no stacks, so follow the most expensive call."""
    seen = {symbol}
    while _in_c_library(symbol.object) or _RUNTIME.search(f"{symbol.function} {symbol.object}"):
        above = [(c.inclusive, s) for s, c in callers.get(symbol, {}).items() if s not in seen]
        if not above:
            break
        seen.add(symbol := max(above)[1])
    return standardize(symbol).function
