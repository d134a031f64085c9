"""A Timer's timing methods, which run it natively on a clock."""
