"""Counting statements in C, C++ and Rust."""
