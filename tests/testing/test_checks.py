"""Tests of the conformance checks that `chronotope.testing` provides to plugin authors."""

import attrs
import numpy as np
import pytest
import xarray as xr

import chronotope as ct
from chronotope import testing
from chronotope.base.registry import INTERFACES
from samples import make_wave_field


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind in INTERFACES if kind != "reader" for name in ct.available(kind)]
)
def test_bundled_component_passes_conformance_check(kind, name, tmp_path):
    np.save(tmp_path / "u.npy", make_wave_field())
    options = {
        "file": {"path": tmp_path / "u.npy"},
        "bickley-jet": {"n_particles": 50},
        "pod": {"n_modes": 3},
        "regimes": {"n_regimes": 2},
        "ginzburg-landau": {"n_sites": 100, "n_samples": 50},
    }
    component = ct.create(kind, name, **options.get(name, {}))
    check_component = getattr(testing, f"check_{kind}")
    if name == "mca":
        check_component(component, {"left": make_wave_field(), "right": make_wave_field(site_count=9)})
    else:
        check_component(component)


@attrs.frozen(kw_only=True)
class UntypedResult(ct.Result):
    """A result whose field accepts any object, including one that cannot be serialised."""

    anything: object

    def to_dataset(self):
        return xr.Dataset({"ones": ("x", np.ones(3))})


@attrs.frozen(kw_only=True)
class ShiftedPersistence(ct.toolkit.Rule):
    """A forecast equal to `scale` times the sample that is `shift` steps after the origin."""

    shift: int
    scale: float
    span = 1

    def predict(self, past, origins, steps):
        return np.stack([self.scale * past.values[origins + self.shift]] * steps)


def make_faulty_component(interface, **members):
    """Return an instance of a new subclass of `interface`, named "Wrong", with the class attributes `members`."""
    return attrs.frozen(type("Wrong", (interface,), members))()


def make_faulty_embedding(transform_series, **members):
    """Return an embedding that applies `transform_series` and then takes windows of three samples."""

    def embed_tracks(_, tracks):
        series = transform_series(tracks.series)
        series_count = len(series)
        transformed = attrs.evolve(
            tracks, series=series, age=tracks.age[:series_count], weights=tracks.weights[:series_count]
        )
        return ct.Points.of_windows(transformed, 3)

    return make_faulty_component(ct.Embedding, embed=embed_tracks, **members)


def make_faulty_forecaster(fit_rule):
    """Return a forecaster whose `fit` method returns `fit_rule(past)`."""
    return make_faulty_component(
        ct.Forecaster, fitted_class=ShiftedPersistence, fit=lambda _, past, steps, memory: fit_rule(past)
    )


def compute_asymmetric_block(_, rows, columns):
    return np.exp(-ct.squared_distances(rows, columns) * (1 + rows.speeds[:, None]))


def compute_block_dependent_kernel(_, rows, columns):
    distances = ct.squared_distances(rows, columns)
    return np.exp(-distances / distances.mean())


def compute_random_eigenpairs(_, problem, rng):
    return problem.pairs(rng.random((problem.operator.size, 9)))


def compute_smallest_eigenpairs(_, problem, rng):
    eigenvectors = np.linalg.eigh(problem.operator @ np.eye(400))[1]
    return problem.pairs(eigenvectors[:, :4])


def embed_ignoring_gaps(_, tracks):
    gapless_tracks = attrs.evolve(tracks, age=np.ones_like(tracks.age).cumsum(1))
    return ct.Points.of_windows(gapless_tracks, 3)


def decompose_ignoring_embedding(_, data, stages):
    return attrs.evolve(ct.decompose(data, "pod"), record=stages.record())


def compute_swapped_labels(_, coupling, count):
    return ct.create("rounding", "kmeans").labels(coupling, count)[::-1]


def compute_single_set_labels(_, coupling, count):
    return (np.zeros(len(coupling.known[0]), int),) * 2


def compute_shifted_labels(_, coupling, count):
    present, future = ct.create("rounding", "kmeans").labels(coupling, count)
    return (present + 1) % count, future


def discretize_subset(_, kernel, points, rng):
    return ct.create("discretizer", "exact").levels(kernel, points[:50], rng)


@pytest.mark.parametrize(
    ("kind", "component", "law"),
    [
        ("kernel", make_faulty_component(ct.Kernel, block=compute_asymmetric_block), "symmetric"),
        (
            "kernel",
            make_faulty_component(ct.Kernel, block=lambda _, rows, columns: rows.vectors @ columns.vectors.T),
            "non-negative",
        ),
        ("kernel", make_faulty_component(ct.Kernel, block=compute_block_dependent_kernel), "only on its two points"),
        (
            "normalizer",
            make_faulty_component(
                ct.Normalizer, scalings=lambda _, integrate, weights: (integrate(weights**0) ** -0.5,) * 2
            ),
            "rows sum to 1",
        ),
        ("eigensolver", make_faulty_component(ct.Eigensolver, eigenpairs=compute_random_eigenpairs), "A v = λ v"),
        ("eigensolver", make_faulty_component(ct.Eigensolver, eigenpairs=compute_smallest_eigenpairs), "the largest"),
        (
            "source",
            make_faulty_component(ct.DynamicalSource, sample=lambda _: np.random.default_rng().random((9, 2))),
            "same data",
        ),
        ("embedding", make_faulty_component(ct.Embedding, embed=embed_ignoring_gaps), "touches a gap"),
        ("embedding", make_faulty_embedding(lambda series: series + np.roll(series, 1, 0)), "reads a gap"),
        ("embedding", make_faulty_embedding(lambda series: series * np.nan), "real and finite"),
        ("embedding", make_faulty_embedding(lambda series: series[:2]), "number and the length"),
        ("embedding", make_faulty_embedding(np.tanh, plain_windows=True), "changes no value"),
        ("embedding", make_faulty_embedding(lambda series: series - series[:, :1]), "own contiguous segment"),
        (
            "normalizer",
            make_faulty_component(
                ct.Normalizer,
                markov=False,
                scalings=lambda _, integrate, weights: (1 + np.arange(len(weights)) % 3.0,) * 2,
            ),
            "known at new points",
        ),
        (
            "kernel",
            make_faulty_component(
                ct.Kernel, block=lambda _, rows, columns: np.exp(-ct.squared_distances(rows, columns)), tunable=True
            ),
            "increases the mean similarity",
        ),
        (
            "decomposer",
            make_faulty_component(
                ct.Decomposer, default_slots={"embedding": "delay"}, decompose=decompose_ignoring_embedding
            ),
            "uses the features of its embedding",
        ),
        (
            "decomposer",
            make_faulty_component(
                ct.Decomposer, result_class=UntypedResult, decompose=lambda *_: UntypedResult(anything=print)
            ),
            "can be saved.*anything",
        ),
        ("rounding", make_faulty_component(ct.Rounding, labels=compute_swapped_labels), "in no set"),
        ("rounding", make_faulty_component(ct.Rounding, labels=compute_single_set_labels), "fills each"),
        ("rounding", make_faulty_component(ct.Rounding, labels=compute_shifted_labels), "moves to set i"),
        (
            "forecaster",
            make_faulty_forecaster(lambda past: ShiftedPersistence(shift=1, scale=1.0)),
            "reads only the `span`",
        ),
        (
            "forecaster",
            make_faulty_forecaster(lambda past: ShiftedPersistence(shift=-2, scale=1.0)),
            "reads only the `span`",
        ),
        (
            "forecaster",
            make_faulty_forecaster(lambda past: ShiftedPersistence(shift=0, scale=past.values.std())),
            "not present",
        ),
        ("forecaster", make_faulty_forecaster(lambda past: ShiftedPersistence(shift=0, scale=np.nan)), "is finite"),
        ("discretizer", make_faulty_component(ct.Discretizer, levels=discretize_subset), "weights sum to 1"),
        (
            "decomposer",
            make_faulty_component(ct.Decomposer, slots=lambda *_: {}, decompose=lambda *_: np.ones(3)),
            "returns a ct.Result",
        ),
    ],
)
def test_conformance_check_reports_law_violated_by_faulty_component(kind, component, law):
    with pytest.raises(AssertionError, match=f"Wrong breaks the law.*{law}"):
        getattr(testing, f"check_{kind}")(component)
