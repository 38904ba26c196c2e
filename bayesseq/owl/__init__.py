"""The weighted hinge-loss problem behind outcome-weighted learning: arrays in, arrays out."""

from bayesseq.owl.solver import TOLERANCE, Solution, check_gaps, solve_kernel, solve_linear

__all__ = ["TOLERANCE", "Solution", "check_gaps", "solve_kernel", "solve_linear"]
