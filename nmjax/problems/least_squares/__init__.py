"""The 35 sums of squares of Moré, Garbow and Hillstrom.

Reference: J. J. Moré, B. S. Garbow and K. E. Hillstrom, "Testing unconstrained optimization
software", ACM Transactions on Mathematical Software 7, 1981. We have its formulas and figures
through other implementations, which docs/problems.md names.
"""
