import json

import orders

from instrbench import Timer, benchmark

tiny = Timer("order.total()", "from orders import Order; order = Order('fig', 2, 1.5)", number=100)


@benchmark
def json_round_trip():
    data = {f"key{i}": [i, i / 3, str(i)] for i in range(200)}
    return lambda: json.loads(json.dumps(data))


@benchmark
def strings():
    text = " ".join(orders.lines(200))
    return lambda: "-".join(word.upper() for word in text.split()).replace("X", "times")


@benchmark
def object_set():
    return lambda: len({object() for _ in range(500)})


@benchmark
def instances():
    return lambda: sum(orders.Order("fig", i, 0.5).total() for i in range(300))


@benchmark
def user_module():
    text = orders.lines(200)
    return lambda: orders.revenue(text)


@benchmark
def class_attributes():
    return lambda: orders.volume(orders.KINDS)
