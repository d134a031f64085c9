"""A package with a C extension."""

import simplejson

from instrbench import benchmark

RECORDS = [{"id": n, "name": f"user é{n}", "tags": ["a", "b"], "score": n / 7} for n in range(200)]


@benchmark
def dumps():
    return lambda: simplejson.dumps(RECORDS)


@benchmark
def loads():
    text = simplejson.dumps(RECORDS)
    return lambda: simplejson.loads(text)
