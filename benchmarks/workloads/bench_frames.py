import numpy as np
import orders
import pandas as pd

from instrbench import benchmark


@benchmark
def numpy():
    values = np.random.rand(40, 40)
    return lambda: np.sort(values @ values.T, axis=1).mean(axis=0)


@benchmark
def pandas():
    frame = pd.DataFrame({"item": orders.WORDS * 25, "amount": range(200)})
    return lambda: frame.groupby("item")["amount"].sum()
