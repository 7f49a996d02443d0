"""Each `cases_*.py` lists calls of jaxlinalg.nn, which `test_cases.py` makes in every way."""
