"""This machine: processes, files, the cache, git and compilers. It knows no benchmark."""
