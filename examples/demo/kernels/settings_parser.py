"""A parser for INI-like settings."""


def parse(text):
    sections = {}
    current = None
    for line in map(strip_comment, text.splitlines()):
        if line.startswith("["):
            current = sections[line.strip("[]")] = {}
        elif line:
            key, _, values = line.partition("=")
            current[key.strip()] = [convert(value.strip()) for value in values.split(",")]
    return sections


def strip_comment(line):
    return line.partition("#")[0].strip()


def convert(value):
    if value.isdigit():
        return int(value)
    return {"on": True, "off": False}.get(value, value)
