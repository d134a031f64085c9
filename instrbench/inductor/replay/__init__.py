"""Building generated kernels, and calling them under Callgrind."""
