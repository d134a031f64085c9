"""Passes: further runs that add to a result and leave its total alone.

A pass is a module here with a function of the type `measure.benchmark.Pass`, listed below.
"""

from instrbench.passes import memory, python_functions

PASSES = (python_functions.add, memory.add)
