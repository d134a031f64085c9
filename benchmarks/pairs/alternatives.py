"""Pairs of ways to do one job, as a pull request might change one into the other."""

import array
import bisect
import collections
import copy
import functools
import heapq
import io
import json
import re
import struct

import numpy as np

CHUNK = b"x" * 500
BLOCK = bytes(65536)
NUMBERS = [i * 7919 % 10007 for i in range(3000)]
WORDS = [f"w{n % 1000}" for n in NUMBERS]
TEXT = " ".join(WORDS)
KNOWN = WORDS[:40]
KNOWN_SET = set(KNOWN)
RECORDS = [{"name": word, "sizes": [1, 2, 3]} for word in WORDS[:100]]
WORD = re.compile(r"w\d+")
MATRIX = np.arange(200.0 * 200).reshape(200, 200)
VECTOR = np.arange(20_000.0)
OUTPUT = np.empty_like(VECTOR)


def join_parts():
    parts = []
    for _ in range(1000):
        parts.append(CHUNK[:-1] + b"\n")
    return b"".join(parts)


def add_to_bytearray():
    out = bytearray()
    for _ in range(1000):
        out += CHUNK[:-1] + b"\n"
    return out


def write_to_bytesio():
    out = io.BytesIO()
    for _ in range(1000):
        out.write(CHUNK[:-1] + b"\n")
    return out.getvalue()


def add_to_bytes():
    out = b""
    for _ in range(200):
        out += CHUNK
    return out


def extend_bytearray():
    out = bytearray()
    for _ in range(200):
        out += CHUNK
    return out


def add_to_str():
    text = ""
    for word in WORDS:
        text += word
    return text


def join_words():
    parts = []
    for word in WORDS:
        parts.append(word)
    return "".join(parts)


def copy_in_chunks():
    out, view = bytearray(len(BLOCK)), memoryview(BLOCK)
    for at in range(0, len(BLOCK), 2048):
        out[at : at + 2048] = view[at : at + 2048]
    return out


def copy_at_once():
    return bytearray(BLOCK)


def slice_bytes():
    return [len(BLOCK[at:]) for at in range(0, len(BLOCK), 512)]


def slice_view():
    view = memoryview(BLOCK)
    return [len(view[at:]) for at in range(0, len(BLOCK), 512)]


def pack_each():
    return b"".join([struct.pack("i", n) for n in NUMBERS])


def pack_all():
    return struct.pack(f"{len(NUMBERS)}i", *NUMBERS)


def append_to_list():
    out = []
    for n in range(10_000):
        out.append(n)
    return out


def comprehension():
    return [n for n in range(10_000)]  # noqa: C416


def append_to_array():
    out = array.array("q")
    for n in range(10_000):
        out.append(n)
    return out


def insert_at_front():
    out = []
    for n in NUMBERS:
        out.insert(0, n)
    return out


def deque_appendleft():
    out = collections.deque()
    for n in NUMBERS:
        out.appendleft(n)
    return out


def search_list():
    return sum(word in KNOWN for word in WORDS[:500])


def search_set():
    return sum(word in KNOWN_SET for word in WORDS[:500])


def tally_by_get():
    counts = {}
    for word in WORDS:
        counts[word] = counts.get(word, 0) + 1
    return counts


def tally_by_counter():
    return collections.Counter(WORDS)


def sort_for_smallest():
    return sorted(NUMBERS)[:10]


def heap_for_smallest():
    return heapq.nsmallest(10, NUMBERS)


def keep_sorted():
    out = []
    for n in NUMBERS:
        bisect.insort(out, n)
    return out


def sum_of_generator():
    return sum(n * n for n in NUMBERS)


def sum_of_list():
    return sum([n * n for n in NUMBERS])


def digit_sum(word):
    return sum(map(int, word[1:]))


cached_digit_sum = functools.cache(digit_sum)


def without_cache():
    return [digit_sum(word) for word in KNOWN * 25]


def with_cache():
    cached_digit_sum.cache_clear()
    return [cached_digit_sum(word) for word in KNOWN * 25]


def deep_copy():
    return copy.deepcopy(RECORDS)


def copy_through_json():
    return json.loads(json.dumps(RECORDS))


def format_by_percent():
    return ["%s=%d" % ("n", n) for n in NUMBERS[:1000]]  # noqa: UP031


def format_by_method():
    return ["{}={}".format("n", n) for n in NUMBERS[:1000]]


class Plain:
    def __init__(self, x, y):
        self.x, self.y = x, y


class Slotted:
    __slots__ = ("x", "y")

    def __init__(self, x, y):
        self.x, self.y = x, y


Named = collections.namedtuple("Named", "x y")


def plain_objects():
    return [Plain(n, n) for n in NUMBERS]


def slotted_objects():
    return [Slotted(n, n) for n in NUMBERS]


def named_tuples():
    return [Named(n, n) for n in NUMBERS]


def rows_as_lists():
    return [[n, n] for n in range(10_000)]


def rows_as_tuples():
    return [(n, n) for n in range(10_000)]


class Node:
    def __init__(self, owner):
        self.owner, self.cells = owner, [[n] for n in range(20)]


class Document:
    def __init__(self, points_back):
        self.root = Node(self if points_back else None)


def tree():
    for _ in range(300):
        Document(False)


def tree_with_owners():
    for _ in range(300):
        Document(True)


def passed_recursion():
    for _ in range(1000):

        def walk(depth, again):
            return depth and again(depth - 1, again)

        walk(1, walk)


def closure_recursion():
    def start():
        def walk(depth):
            return depth and walk(depth - 1)

        return walk(1)

    for _ in range(1000):
        start()


def find_by_regex():
    return WORD.findall(TEXT)


def find_by_split():
    return TEXT.split()


def match_by_text():
    return [re.match(r"w\d+", word) for word in WORDS[:500]]


def match_compiled():
    return [WORD.match(word) for word in WORDS[:500]]


def replace_by_regex():
    return re.sub(" ", ",", TEXT)


def replace_by_method():
    return TEXT.replace(" ", ",")


def sum_rows_in_a_loop():
    return [row.sum() for row in MATRIX]


def sum_along_an_axis():
    return MATRIX.sum(axis=1)


def with_temporaries():
    return VECTOR * 2 + VECTOR * VECTOR


def in_place():
    np.add(VECTOR, 2, out=OUTPUT)
    return np.multiply(OUTPUT, VECTOR, out=OUTPUT)


def grow_by_concatenating():
    out = MATRIX[:1]
    for at in range(1, 100):
        out = np.concatenate([out, MATRIX[at : at + 1]])
    return out


def concatenate_once():
    return np.concatenate([MATRIX[at : at + 1] for at in range(100)])


PYTHON_PAIRS = [
    ("join_parts", "add_to_bytearray"),
    ("join_parts", "write_to_bytesio"),
    ("add_to_bytes", "extend_bytearray"),
    ("add_to_str", "join_words"),
    ("copy_in_chunks", "copy_at_once"),
    ("slice_bytes", "slice_view"),
    ("pack_each", "pack_all"),
    ("append_to_list", "comprehension"),
    ("append_to_list", "append_to_array"),
    ("insert_at_front", "deque_appendleft"),
    ("search_list", "search_set"),
    ("tally_by_get", "tally_by_counter"),
    ("sort_for_smallest", "heap_for_smallest"),
    ("keep_sorted", "sort_for_smallest"),
    ("sum_of_generator", "sum_of_list"),
    ("without_cache", "with_cache"),
    ("deep_copy", "copy_through_json"),
    ("format_by_percent", "format_by_method"),
    ("plain_objects", "slotted_objects"),
    ("plain_objects", "named_tuples"),
    ("rows_as_lists", "rows_as_tuples"),
    ("tree", "tree_with_owners"),
    ("passed_recursion", "closure_recursion"),
    ("find_by_regex", "find_by_split"),
    ("match_by_text", "match_compiled"),
    ("replace_by_regex", "replace_by_method"),
    ("sum_rows_in_a_loop", "sum_along_an_axis"),
    ("with_temporaries", "in_place"),
    ("grow_by_concatenating", "concatenate_once"),
]
# These are in alternatives.c.
C_PAIRS = [
    ("clear_by_loop", "clear_by_memset"),
    ("copy_by_loop", "copy_by_memcpy"),
    ("grow_by_one", "grow_by_doubling"),
    ("allocate_each", "allocate_once"),
    ("search_in_order", "search_by_halving"),
    ("append_by_strcat", "append_at_the_end"),
    ("filter_by_branch", "filter_without_branch"),
    ("divide_by_variable", "divide_by_constant"),
]
