"""Reading Inductor's generated code, logs and traces, without running them."""
