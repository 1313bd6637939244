"""Work on threads: its order, its failures, and the cores that each job may use."""

import threading

import pytest

from tailorplan._runtime.compiling import in_threads, limited_to, threads


def test_results_keep_their_order_and_each_job_runs_once_on_one_core():
    done = []
    with limited_to(3):
        found = in_threads(lambda job: (done.append(job), job * job, threads())[1:], range(200))
        assert threads() == 3
    assert found == [(job * job, 1) for job in range(200)] and sorted(done) == list(range(200))


def test_the_caller_works_beside_the_pool():
    both = threading.Barrier(2, timeout=10)
    with limited_to(2):
        workers = in_threads(lambda _: (both.wait(), threading.get_ident())[1], range(2))
    assert threading.get_ident() in workers and len(set(workers)) == 2


@pytest.mark.parametrize("failing", range(4))
def test_a_failure_reaches_the_caller_and_leaves_no_thread(failing):
    before = threading.active_count()
    with limited_to(2), pytest.raises(ZeroDivisionError):
        in_threads(lambda job: 1 / (job - failing), range(4))
    assert threading.active_count() == before
