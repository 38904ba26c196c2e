"""``python -m bayesseq``."""

from bayesseq.cli import main

main()
