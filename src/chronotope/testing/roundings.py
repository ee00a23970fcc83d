"""Conformance check for roundings."""

import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope.numerics.arrays import Array
from chronotope.testing.laws import assert_law, check_component_class


def _make_cyclic_coupling(group_count: int) -> tuple[toolkit.Coupling, Array]:
    """Make the coupling of a chain in which each group of states moves to the next, and return each state's group.

    The last state has no incoming transition.
    """
    groups = np.append(np.repeat(np.arange(group_count), 4 + np.arange(group_count)), 0)
    flows = np.random.default_rng(0).uniform(1, 2, (len(groups), len(groups)))
    is_next_group = (groups[:, None] + 1) % group_count == groups
    flows *= np.where(is_next_group, 1, 0.01)
    flows[:, -1] = 0
    result = ct.decompose(ct.MarkovChain.from_graph(flows), n_modes=group_count - 1, progress=False)
    return result._coupling, groups


def check_rounding(rounding: ct.Rounding) -> None:
    """Check that a rounding leaves no set empty, pairs each set with its future, and is deterministic.

    A state without singular functions must be in no set.

    Parameters
    ----------
    rounding
        An instance of the rounding, which is applied to small chains with two and with three sets.
    """
    check_component_class(rounding, ct.Rounding)
    for set_count in (2, 3):
        coupling, groups = _make_cyclic_coupling(set_count)
        present, future = map(np.asarray, rounding.labels(coupling, set_count))
        are_integers = all(labels.shape == groups.shape and labels.dtype.kind == "i" for labels in (present, future))
        assert_law(are_integers, rounding, "it gives each state a signed integer label on each side")
        set_labels = set(range(set_count))
        uses_all_labels = all(set(labels) - {-1} == set_labels for labels in (present, future))
        assert_law(uses_all_labels, rounding, "it fills each set, and no other")
        assert_law(future[-1] == -1, rounding, "a state without functions is in no set, which is the label −1")

        flows = [
            [coupling.joint[present == row][:, future == column].sum() for column in set_labels] for row in set_labels
        ]
        is_paired = np.all(np.array(flows).argmax(axis=1) == np.arange(set_count))
        assert_law(is_paired, rounding, "set i of the present moves to set i of the future")
        is_deterministic = np.array_equal(rounding.labels(coupling, set_count), (present, future))
        assert_law(is_deterministic, rounding, "the same coupling gives the same labels")

        memberships = np.array(rounding.memberships(coupling, set_count))
        assert_law(
            memberships.shape == (2, len(groups), set_count) and memberships.min() >= 0 and memberships.max() <= 1,
            rounding,
            "its memberships are shaped (state, set), with values from 0 to 1",
        )
