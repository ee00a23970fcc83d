"""Run the installed plugin from Python, from the command line and in a comparison, in the current directory."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import chronotope as ct

time, channel = np.ogrid[:400, :8]
np.sin(2 * np.pi * time / 20 + channel).astype("<f4").tofile("run.probe")
ct.testing.check_reader(ct.create("reader", "probe"), "run.probe")
ct.testing.check_decomposer(ct.create("decomposer", "periodogram"))

# A sine of amplitude 1 has a variance of ½, all of it at the sine's frequency.
result = ct.decompose(ct.read("run.probe"), "periodogram")
np.testing.assert_allclose(result.power.sel(frequency=0.05), 0.5, rtol=1e-5)

arguments = "decompose run.probe --method periodogram -o out.nc --plot out.png"
subprocess.run([sys.executable, "-m", "chronotope", *arguments.split()], check=True)
assert ct.load("out.nc").power.equals(result.power)
assert Path("out.png").read_bytes().startswith(b"\x89PNG")

Path("grid.toml").write_text('[source]\npath = "run.probe"\n[grid]\ndecomposer = ["periodogram", "pod"]\n')
subprocess.run([sys.executable, "-m", "chronotope", "compare", "grid.toml"], check=True)
assert "peak_frequency" in Path("out/grid/table.csv").read_text()
