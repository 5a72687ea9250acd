"""The 35 sums of squares of Moré, Garbow and Hillstrom.

Reference: J. J. Moré, B. S. Garbow and K. E. Hillstrom, "Testing unconstrained optimization
software", ACM Transactions on Mathematical Software 7, 1981. The formulas and figures come from
other implementations, among them the R package funconstrain and Moré and Wild's BenDFO.
"""
