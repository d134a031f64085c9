"""Benchmarks whose counted run may not stand for their work, in groups by what they deserve."""

import functools
import io
import itertools
import os
import re
import socket
import sqlite3
import tempfile

import library

from instrbench import Timer, benchmark

WORDS = [f"word{n}" for n in range(100)]

index, document, parser = library.Index(), library.Document(WORDS), library.Parser(WORDS)
file = tempfile.TemporaryFile("w+")  # noqa: SIM115
file.write("\n".join(WORDS))
file.seek(0)
wrapped = io.TextIOWrapper(io.BytesIO("\n".join(WORDS).encode()))
database = sqlite3.connect(":memory:")
database.execute("create table words(word)")
database.executemany("insert into words values(?)", zip(WORDS))
generator = (word for word in WORDS)
memo = functools.cache(lambda: library.handle(WORDS))

used_up = {
    "dict": Timer(lambda: index.add_all(WORDS)),
    "attribute": Timer(document.parse),
    "file": Timer(lambda: library.handle(file)),
    "wrapper": Timer(lambda: library.handle(wrapped)),
    "database": Timer(lambda: library.purge(database)),
    "memo": Timer(lambda: memo()),
    "last_warm_up": Timer(
        "left and library.handle(left.pop())", "import library; left = [['word'] * 100] * 10"
    ),
}


@benchmark(label="used_up", sub_label="generator")
def module_level_generator():
    return lambda: library.handle(generator)


@benchmark(label="used_up", sub_label="slots")
def slots():
    return parser.parse


lazy = {
    "map": Timer(lambda: map(sorted, WORDS)),
    "chain": Timer(lambda: itertools.chain.from_iterable(WORDS)),
    "finditer": Timer(lambda: re.finditer("w", "word"), first_run=False),
    "assigned": Timer("result = (word for word in words)", globals={"words": WORDS}),
    "select": Timer(lambda: database.execute("select word from words"), first_run=False),
}


class Growing:
    def __init__(self):
        self.items = []

    def add(self):
        for number in range(30):
            self.items.append(number)
            max(self.items)


growing = Timer(Growing().add)


def imports():
    import colorsys

    return colorsys.ONE_THIRD


importing = Timer(imports)


class Buffered:
    calls = 0

    def write(self):
        self.calls += 1
        if self.calls % 50 == 0:
            library.handle(WORDS)


inputs = itertools.cycle([[], [], WORDS[:10], [], [], [], []])

differ = {
    "flush": Timer(Buffered().write, rerun_setup=False),
    "in_turn": Timer(lambda: library.handle(next(inputs)), rerun_setup=False),
    "statement": Timer("out.write()", "out = Buffered()", globals={"Buffered": Buffered}),
}


@benchmark(label="other", sub_label="server", warmup=1)
def forked_server():
    ours, theirs = socket.socketpair()
    if not os.fork():
        ours.close()
        while theirs.recv(1):
            library.handle(WORDS)
            theirs.send(b"!")
        os._exit(0)
    return lambda: (ours.send(b"?"), ours.recv(1))


@benchmark(label="other", sub_label="subshell", warmup=1, first_run=False)
def subshell():
    turns = 20 * int(os.environ.get("WORK", 1))
    script = f"(i=0; while [ $i -lt {turns} ]; do i=$((i+1)); done); true"
    return lambda: os.system(script)


def consumes_a_file():
    mark = os.path.join(os.environ["FOLDER"], "done")
    if not os.path.exists(mark):
        os.mkdir(mark)
        library.handle(WORDS)


outside = Timer(consumes_a_file)

sound = {
    "plain": Timer(lambda: library.handle(WORDS)),
    "fresh_input": Timer(Growing.add, setup=Growing),
    "meant_to_be_lazy": Timer(lambda: map(sorted, WORDS), leave_out="iterator"),
    "warm_path": Timer(lambda: memo(), first_run=False),
    "stream": Timer(lambda: io.StringIO("line\n")),
    "insert": Timer(
        lambda: database.execute("insert into words values('a')"), number=1, first_run=False
    ),
    "read_iterator": Timer("items = iter(words); next(items)", globals={"words": WORDS}),
    "shared_iterator": Timer(lambda: generator, rerun_setup=False),
    "appending": Timer("log.append(1)", "log = []", number=100),
}
