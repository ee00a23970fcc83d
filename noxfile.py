"""Sessions for checks, the manual, experiments and benchmarks. Each writes its output under `out/`."""

import os
from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.reuse_existing_virtualenvs = True


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests."""
    session.install("-e", ".[test]")
    session.run("pytest", "-n", "2", *session.posargs)


@nox.session
def long(session: nox.Session) -> None:
    """Run the tests that are too slow to run on every change."""
    session.install("-e", ".[test]")
    session.run("pytest", "-n", "2", "-m", "long", *session.posargs)


@nox.session(python="3.11", reuse_venv=False)
def oldest(session: nox.Session) -> None:
    """Run the tests on the oldest Python, and the lowest version of each library, that pyproject.toml allows."""
    project = nox.project.load_toml("pyproject.toml")["project"]
    extras = [
        project["optional-dependencies"][name]
        for name in ("dask", "zarr", "excel", "parquet", "grib", "maps", "sklearn", "images", "meshes")
    ]
    requirement_groups = (project["dependencies"], *extras)
    minimum_versions = [requirement.replace(">=", "==") for group in requirement_groups for requirement in group]
    session.install("-e", ".[test]", *minimum_versions)
    session.run("pytest", "-n", "2", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, types and the import contracts."""
    session.install("-e", ".[lint,dask,images]")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual into `site/`. With `-- -D plot_gallery=0`, the gallery is not run."""
    session.install("-e", ".[docs]")
    session.run("sphinx-build", "-W", *session.posargs, "docs", "site")


@nox.session(reuse_venv=False)
def plugin(session: nox.Session) -> None:
    """Install Chronotope and the example plugins in a clean environment, and run them outside the checkout."""
    examples = [Path("examples", name).resolve() for name in ("cone-kernel", "probe-spectrum")]
    session.install(".", *map(str, examples))
    with session.chdir(session.create_tmp()):
        session.run("chronotope", "plugins", "decomposer")
        for example in examples:
            session.run("python", str(example / "check.py"))


@nox.session
def paper(session: nox.Session) -> None:
    """Reproduce the figures and the explained variances of the VSA paper."""
    session.install("-e", ".")
    session.run("python", "examples/experiments/paper.py", *session.posargs)


@nox.session
def defaults(session: nox.Session) -> None:
    """Report what default VSA chooses on many fields, and how much noise it removes beside linear filters."""
    session.install("-e", ".")
    session.run("python", "examples/experiments/defaults.py", *session.posargs)


@nox.session
def coherent(session: nox.Session) -> None:
    """Solve the worked problems on finite chains, and the Bickley jet."""
    session.install("-e", ".")
    session.run("python", "examples/experiments/coherent.py", *session.posargs)


@nox.session
def trajectories(session: nox.Session) -> None:
    """Score coherent sets of trajectories against k-means and particle pairs, and time scales against deeptime."""
    session.install("-e", ".[sklearn]", "deeptime")
    session.run("python", "examples/experiments/trajectories.py", *session.posargs)


@nox.session
def skill(session: nox.Session) -> None:
    """Score the default forecasts against published scores and naive baselines."""
    session.install("-e", ".")
    session.run("python", "examples/experiments/skill.py", *session.posargs)


@nox.session
def oscillations(session: nox.Session) -> None:
    """Score DMD, SPOD, the frequency errors and the red-noise test, in comparison with PyDMD and PySPOD."""
    session.install("-e", ".", "pydmd", "pyspod")
    session.run("python", "examples/experiments/oscillations.py", *session.posargs)


@nox.session
def calibration(session: nox.Session) -> None:
    """Report false-alarm rates, power and coverage on seeded families of records. Arguments select the scripts."""
    session.install("-e", ".[sklearn]", "pydmd")
    for script in session.posargs or ("significance", "dynamics", "forecasts", "kinetics", "planted_sets", "new_data"):
        session.run("python", f"examples/calibration/{script}.py")


@nox.session
def evidence(session: nox.Session) -> None:
    """Score regimes, denoising and gap filling beside their strongest rivals. Arguments select the scripts."""
    session.install("-e", ".[sklearn]", "bm3d", "bm4d")
    for script in session.posargs or ("regimes", "denoising", "gap_filling"):
        session.run("python", f"examples/evidence/{script}.py")


@nox.session
def compare(session: nox.Session) -> None:
    """Run a grid of pipelines: `nox -s compare -- FILE.toml`. The file's `install` list names any plugins."""
    if not session.posargs:
        session.error("A grid file is required, as in: nox -s compare -- examples/experiments/methods.toml")
    grid_path = Path(session.invoked_from, session.posargs[0])
    if not grid_path.is_file():
        session.error(f"The grid file {grid_path} does not exist.")
    plugins = nox.project.load_toml(grid_path).get("install", [])
    requirements = [str(grid_path.parent / plugin) if plugin.startswith(".") else plugin for plugin in plugins]
    session.install("-e", ".", *requirements)
    session.run("chronotope", "compare", str(grid_path), *session.posargs[1:])


@nox.session
def growth(session: nox.Session) -> None:
    """List the slowest calls, and those that scale superlinearly, on random shapes: `nox -s growth -- SEED`."""
    session.install("-e", ".")
    session.run("python", "examples/benchmarks/growth.py", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Time Chronotope against its peers, which run in separate environments. Arguments select cases."""
    session.install("-e", ".[dask,zarr,sklearn]", "./examples/cone-kernel", "bm4d", "deeptime")
    peer_requirements = {"peers": ["-r", "examples/benchmarks/requirements.txt"]}
    peer_requirements |= {name: [name] for name in ("datafold", "geocs", "parcels")}
    interpreters = {}
    for name, requirements in peer_requirements.items():
        venv_directory = session.cache_dir / name
        python = str(venv_directory / ("Scripts" if os.name == "nt" else "bin") / "python")
        interpreters[f"{name.upper()}_PYTHON"] = python
        session.run_install("python", "-m", "venv", str(venv_directory))
        session.run_install(python, "-m", "pip", "install", "--quiet", *requirements, external=True)
    # These variables would restrict a current BLAS to the kernels of an older processor. A value of None unsets them.
    blas_overrides = dict.fromkeys(key for key in os.environ if key.startswith("OPENBLAS_"))
    session.run("python", "examples/benchmarks/run.py", *session.posargs, env=interpreters | blas_overrides)
    session.run("python", "examples/benchmarks/trajectories.py", *session.posargs, env=interpreters | blas_overrides)
    session.run("python", "examples/benchmarks/restoration.py", *session.posargs, env=blas_overrides)
    if not session.posargs:
        session.install("xeofs")
        for script in ("survey", "sources", "accuracy", "reading", "bootstrap"):
            session.run("python", f"examples/benchmarks/{script}.py", env=blas_overrides)
        # The full comparison takes hours, for the peers' dense eigendecompositions.
        for selection in ("quick", "million"):
            session.run("python", "examples/benchmarks/kinetics.py", selection, env=blas_overrides)
