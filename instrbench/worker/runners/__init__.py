"""Runners: another tool's benchmarks, found and run inside the worker, where they stand.

A runner is a module with two functions, and session.py loads it only when a launch names it:

    look(options, folder)          in a dry run: what instrbench asks, as plain values
    start(options, folder, serve)  under Valgrind: import them, then call `serve(run, tools)`

`serve` forks for each job, and calls `run(counting)` in the child. What that returns is added to
the job's report. `tools` names the modules that the runner needs and the benchmarks do not.
"""
