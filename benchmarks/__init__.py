"""Timings beside other libraries, and the matrices and error measures that the tests use too."""
