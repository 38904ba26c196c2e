"""The sequential problem of one draw: a Markov chain of risks, and its exact solution."""

from bayesseq.dual.chain import CLIP, Chains, Layout, build_chains
from bayesseq.dual.cutoffs import Cutoffs, cutoffs
from bayesseq.dual.solver import FPR, REACH, REFERRED, TPR, Program, Solution, solve

__all__ = [
    "CLIP",
    "FPR",
    "REACH",
    "REFERRED",
    "TPR",
    "Chains",
    "Cutoffs",
    "Layout",
    "Program",
    "Solution",
    "build_chains",
    "cutoffs",
    "solve",
]
