"""Does a protocol fitted in Cleveland hold in three other hospitals, and for both sexes?

Run ``python examples/external_validation.py heart.csv`` on the UCI heart disease data (Janosi,
Steinbrunn, Pfisterer and Detrano; CC BY 4.0), laid out as models/heart-cleveland.toml describes.
"""

import sys
from pathlib import Path

import pandas as pd

import bayesseq as bs

root = Path(__file__).resolve().parents[1]
path = sys.argv[1] if len(sys.argv) > 1 else root.parent / "shared" / "data" / "heart.csv"
study = bs.Study.from_toml(root / "models" / "heart-cleveland.toml")
patients = pd.read_csv(path)
elsewhere = patients[patients["site"] != "cleveland"].assign(
    gender=patients["sex"].map({0: "women", 1: "men"})
)

fit = bs.fit(study, patients, seed=1)
protocol = fit.protocol(budget=150)
print(protocol, end="\n\n")
print(protocol.evaluate(elsewhere, by="site"), end="\n\n")
print(protocol.evaluate(elsewhere, by="gender"), end="\n\n")

# These hospitals seldom did fluoroscopy or a scan. A protocol without them resolves more patients.
shorter = fit.protocol(max_reach={"Fluoroscopy": 0})
print(shorter, shorter.evaluate(elsewhere, by="site"), sep="\n\n")
