"""The code under test of bench_first_runs.py. $WORK says how much it does for each word."""

import os

WORK = int(os.environ.get("WORK", "1"))


def handle(words):
    for word in words:
        for _ in range(WORK):
            sorted(word)


class Index:
    def __init__(self):
        self.seen = {}

    def add_all(self, words):
        for word in words:
            if word not in self.seen:
                self.seen[word] = handle([word])


class Document:
    def __init__(self, words):
        self.words, self.tree = words, None

    def parse(self):
        if self.tree is None:
            self.tree = [handle([word]) for word in self.words]


class Parser:
    __slots__ = ("position", "words")

    def __init__(self, words):
        self.words, self.position = words, 0

    def parse(self):
        while self.position < len(self.words):
            handle([self.words[self.position]])
            self.position += 1


def purge(database):
    handle(word for (word,) in database.execute("select word from words").fetchall())
    database.execute("delete from words")
