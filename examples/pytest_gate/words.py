"""Counts the words of a text."""


def split_words(text):
    return [word.strip(".,;:!?").lower() for word in text.split()]


def tally(words):
    counts = {}
    for word in words:
        counts[word] = counts.get(word, 0) + 1
    return counts


def most_common(text, n):
    counts = tally(split_words(text))
    return sorted(counts, key=counts.get, reverse=True)[:n]
