"""Prints instrbench/store/artifact.schema.json, which is generated from results/schema.py."""

import msgspec

from instrbench.results.schema import Document


def json_schema() -> str:
    """The text of artifact.schema.json."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    schema = msgspec.json.schema(Document)
    for definition in schema["$defs"].values():
        if "description" in definition:  # Only some Pythons keep a docstring's indentation.
            definition["description"] = " ".join(definition["description"].split())
    return msgspec.json.format(msgspec.json.encode(dialect | schema)).decode()


if __name__ == "__main__":
    print(json_schema())
