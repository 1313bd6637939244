"""One fit's candidates and folds on workers."""

import os

import numpy as np
import pytest

import tailorplan as tp
from tailorplan.learners.choice import fit_values


def test_workers_give_the_policy_of_one_process():
    log = tp.problem("wound").log(150)
    fits = [fit_values(log.schema, log.episodes, n_jobs=n_jobs) for n_jobs in (1, 2)]
    here, there = (each.values(each.situate(*log.schema.situations(log.episodes))) for each, _ in fits)
    np.testing.assert_allclose(there, here, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(*([each.gain for each in report.candidates] for _, report in fits), rtol=1e-5)


def test_folds_are_fitted_in_other_processes(tmp_path):
    class Noting:
        name = "noting"

        def fit(self, rows, seed):
            (tmp_path / f"{rows.whole is not None} {os.getpid()}").touch()
            return self

        def q(self, obs):
            return np.zeros(obs.permitted.shape)

    log = tp.problem("wound").log(100)
    fit_values(log.schema, log.episodes, learner=Noting(), n_jobs=2)
    folds = {each.name for each in tmp_path.glob("True *")}
    assert folds
    assert f"True {os.getpid()}" not in folds


def test_a_number_of_workers_is_checked():
    log = tp.problem("wound").log(20)
    with pytest.raises(tp.InputError, match="n_jobs"):
        fit_values(log.schema, log.episodes, n_jobs=0)
