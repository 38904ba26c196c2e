"""The sequential problem of one draw: a Markov chain of risks, and its exact solution."""

from bayesseq.dual.chain import CLIP, Chains, Layout, build_chains, chain_batches
from bayesseq.dual.cutoffs import Cutoffs, cutoffs
from bayesseq.dual.prices import Prices
from bayesseq.dual.program import FPR, REACH, REFERRED, TPR, Program, Solution
from bayesseq.dual.solver import solve

__all__ = [
    "CLIP",
    "FPR",
    "REACH",
    "REFERRED",
    "TPR",
    "Chains",
    "Cutoffs",
    "Layout",
    "Prices",
    "Program",
    "Solution",
    "build_chains",
    "chain_batches",
    "cutoffs",
    "solve",
]
