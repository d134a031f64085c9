"""Reading what the heap tracker of worker/memory/ recorded."""
