"""Running benchmarks natively on a clock: for the Timer's timing methods, and for `--time`."""
