"""The quick setting."""

import tailorplan as tp
from tailorplan.learners import choice
from tailorplan.learners.model_based import reduction


def test_it_fits_one_model_to_a_sample_and_still_beats_practice(monkeypatch):
    sizes, fit_dynamics, wound = [], reduction.fit_dynamics, tp.problem("wound")

    def counted(rows, *others):
        sizes.append(len(rows))
        return fit_dynamics(rows, *others)

    monkeypatch.setattr(reduction, "fit_dynamics", counted)
    monkeypatch.setattr(choice, "_QUICK_ROWS", 6000)
    policy = tp.fit(wound.log(3000), learner="Quick")
    assert len(sizes) == 1 and sizes[0] < 3500
    assert policy.report.episodes < 1000 and policy.report.held_out
    assert wound.value(policy, 2000) > wound.behaviour_value


def test_it_takes_a_log_of_states_and_one_too_short_for_a_trial():
    assert tp.fit(tp.problem("tutoring").log(80), learner="quick").report.episodes == 80
    assert not tp.fit(tp.problem("wound").log(20), learner="quick").report.held_out
