"""A pure Python package."""

import sqlparse

from instrbench import benchmark

QUERY = """
select u.name, count(*) as orders, sum(o.total) from users u join orders o on o.user_id = u.id
where o.placed > '2020-01-01' and u.country in ('FR', 'NZ') group by u.name order by 2 desc
"""


@benchmark
def parse_sql():
    return lambda: sqlparse.parse(QUERY)


@benchmark
def format_sql():
    return lambda: sqlparse.format(QUERY, reindent=True, keyword_case="upper")
