"""A user's module, which the unrelated edits are made to."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

WORDS = (Path(__file__).parent / "words.txt").read_text().split()
LINE = re.compile(r"(\w+) x(\d+) @ (\d+\.\d+)")


@dataclass
class Order:
    item: str
    amount: int
    price: float

    def total(self):
        return self.amount * self.price


def lines(count):
    return [f"{WORDS[i % len(WORDS)]} x{i % 7} @ {i}.25" for i in range(count)]


def revenue(text):
    totals = Counter()
    for line in text:
        item, amount, price = LINE.match(line).groups()
        totals[item] += Order(item, int(amount), float(price)).total()
    return totals.most_common(3)


# Sixty classes whose attributes are read through CPython's type cache, where they can collide.
class Kind:
    weight = height = depth = 1


KINDS = [type(f"Kind{n}", (Kind,), {})() for n in range(60)]


def volume(kinds):
    return sum(kind.weight * kind.height * kind.depth for kind in kinds)
