"""The same mathematics in plain NumPy, straight from the formulas: the oracle and the speed baseline."""
