"""The same two packages, gated through the pytest fixture."""

import simplejson
import sqlparse
from bench_simplejson import RECORDS
from bench_sqlparse import QUERY


def test_parse_sql(instructions):
    instructions.check(sqlparse.parse, QUERY)


def test_dumps(instructions):
    instructions.check(simplejson.dumps, RECORDS)
