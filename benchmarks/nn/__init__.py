"""The benchmark of jaxlinalg.nn. Each `cases_*.py` lists the cases of one family."""
