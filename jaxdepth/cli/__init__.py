"""The command line. Each command parses its arguments, calls one function, and prints the result.

A command's file imports that function inside `run`, so that `jaxdepth --help` stays instant.
"""
