from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from perf.manager_simulation import CAPACITIES, OneClientAtATime, OneJobAtATime, simulate
from pydslash.manager.policy import Policy, Resources


def pool(*cores):
    policy = Policy()
    for index, count in enumerate(cores):
        policy.register(f"w{index}", Resources(count, 100), 0)
    return policy


def submit(policy, number, client, count, *demands):
    policy.open(number, client, [Resources(*demand) for demand in demands])
    policy.enqueue(number, range(1000 * number, 1000 * number + count))


def workers_of(placements):
    return [placement.worker for placement in placements]


def test_an_exact_fit_counts_and_every_resource_limits():
    policy = Policy()
    policy.register("w", Resources(4, 100, 2, 40), 0)
    for number, demand in enumerate([(5, 1), (1, 101), (1, 1, 3, 1), (1, 1, 1, 41)]):
        submit(policy, number, "a", 1, demand)
        assert not policy.feasible(number, 0)
    assert not policy.place(0)
    submit(policy, 4, "a", 3, (2, 50, 1, 40))
    assert len(policy.place(0)) == 2
    assert policy.workers["w"].occupied[:3] == (4, 100, 2)


def test_the_candidate_with_the_lowest_usage_gets_the_job():
    policy = pool(8, 8, 8, 1)
    for name, usage in {"w0": 0.5, "w1": 0.2, "w2": 0.9, "w3": 0.0}.items():
        policy.beat(name, usage, 0, 1)
    submit(policy, 0, "a", 1, (2, 1))
    assert workers_of(policy.place(1)) == ["w1"]


def test_a_burst_spreads_out_until_a_beat_says_otherwise():
    policy = pool(8, 8, 16)
    submit(policy, 0, "a", 8, (1, 1))
    assert Counter(workers_of(policy.place(0))) == {"w0": 2, "w1": 2, "w2": 4}
    policy.beat("w0", 0.0, 0, 5)
    submit(policy, 1, "a", 1, (1, 1))
    assert workers_of(policy.place(5)) == ["w0"]


def test_a_job_takes_the_least_used_free_gpu_or_else_cores():
    policy = pool(4)
    for name, usage in {"g0": 0.8, "g1": 0.1}.items():
        policy.register(name, Resources(1, 100, 1, 40), 0)
        policy.beat(name, 1 - usage, usage, 0)
    submit(policy, 0, "a", 3, (1, 1, 1, 10), (4, 10))
    assert workers_of(policy.place(0)) == ["g1", "g0", "w0"]


def test_three_missed_beats_remove_a_worker_for_good_and_requeue_its_jobs():
    policy = pool(2)
    submit(policy, 0, "a", 3, (1, 1))
    policy.place(0)
    policy.beat("w0", 1, 0, 5)
    assert policy.silent(19.9) == []
    assert policy.silent(21.1) == ["w0"]
    policy.remove("w0", 22)
    assert not policy.beat("w0", 0, 0, 23)
    policy.register("late", Resources(3, 100), 24)
    assert [placement.job for placement in policy.place(24)] == [0, 1, 2]


def test_clients_share_a_worker_equally_whatever_their_jobs_and_submissions():
    policy = pool(24)
    for number in range(3):
        submit(policy, number, "many", 100, (1, 1))
    submit(policy, 3, "large", 100, (4, 1))
    submit(policy, 4, "small", 100, (2, 1))
    cores = Counter()
    for placement in policy.place(0):
        cores[placement.queue] += placement.demand.cores
    assert cores == {0: 8, 3: 8, 4: 8}


def test_one_slot_is_shared_by_time_and_a_latecomer_has_no_credit():
    policy, now, spent = pool(1), 0, Counter()
    submit(policy, 0, "short", 900, (1, 1))
    for step in range(400):
        if step == 200:
            submit(policy, 1, "long", 900, (1, 1))
            spent.clear()
        (placement,) = policy.place(now)
        seconds = (1, 5)[placement.queue]
        spent[placement.queue] += seconds
        policy.release(placement.job, now := now + seconds)
    assert abs(spent[0] - spent[1]) <= 5


@pytest.mark.parametrize("owner", ["small", "large"])
def test_a_large_job_is_not_starved_by_small_ones(owner):
    policy = pool(8)
    submit(policy, 1, "small", 900, (1, 1))
    policy.place(0)
    submit(policy, 0, owner, 1, (8, 1))
    for now in range(1, 10):  # the small jobs end one at a time, the oldest first
        policy.release(min(policy.running), now)
        policy.place(now)
    assert list(policy.running) == [0]


def test_waiting_for_a_gpu_does_not_idle_the_cores_beside_it():
    policy = Policy()
    policy.register("w", Resources(8, 100, 1, 40), 0)
    submit(policy, 0, "a", 5, (1, 1, 1, 10))
    submit(policy, 1, "a", 50, (1, 1))
    assert Counter(placement.queue for placement in policy.place(0)) == {0: 1, 1: 7}


def test_no_job_goes_to_a_worker_that_drains_or_would_not_finish_it():
    policy = pool(1)
    policy.register("brief", Resources(1, 100), 0, deadline=25)
    policy.beat("w0", 0, 0, 0, draining=True)
    submit(policy, 0, "a", 9, (1, 1))
    for now in (0, 10):
        (placement,) = policy.place(now)
        assert placement.worker == "brief"
        policy.release(placement.job, now + 10)
    assert not policy.place(20)
    assert not policy.feasible(0, 20)


def sizes(most):
    gpus = st.sampled_from([(0, 0), (0, 0), (1, 10), (1, 40), (2, 40)])
    return st.builds(
        lambda c, m, g: Resources(c, m, *g), st.integers(1, most), st.integers(1, most), gpus
    )


PICK = st.integers(0, 99)
EVENTS = st.lists(
    st.tuples(st.just("join"), sizes(12))
    | st.tuples(
        st.just("submit"),
        st.sampled_from("abc"),
        st.lists(sizes(6), min_size=1, max_size=2),
        st.integers(1, 12),
    )
    | st.tuples(st.sampled_from(["end", "end", "retry", "lose", "beat", "cancel"]), PICK),
    min_size=10,
    max_size=50,
)


def fits(demand, maximum):
    return all(need <= have for need, have in zip(demand, maximum, strict=True))


@settings(
    max_examples=200,
    deadline=None,
    database=None,
    derandomize=True,
    suppress_health_check=list(HealthCheck),
)
@given(EVENTS)
def test_capacity_is_never_exceeded_and_every_feasible_job_runs_once(events):
    policy, maxima, demands, running, done = Policy(), {}, {}, {}, Counter()
    cancelled = set()

    def place(now):
        for placement in policy.place(now):
            assert placement.job not in running
            assert placement.queue not in cancelled
            assert placement.demand in demands[placement.job]
            running[placement.job] = placement
        for name, maximum in maxima.items():
            held = [each.demand for each in running.values() if each.worker == name]
            assert all(sum(each[n] for each in held) <= maximum[n] for n in range(3))
            assert all(each.gpu_memory <= maximum.gpu_memory for each in held)

    def end(job, now, again=False):
        again = running.pop(job).queue not in cancelled and again
        policy.release(job, now, again)
        done[job] += not again

    for now, (kind, *details) in enumerate(events):
        if kind == "join":
            maxima[str(now)] = details[0]
            policy.register(str(now), details[0], now)
        elif kind == "submit":
            submit(policy, now, details[0], details[2], *details[1])
            demands |= dict.fromkeys(range(1000 * now, 1000 * now + details[2]), details[1])
        elif kind in ("end", "retry") and running:
            end(list(running)[details[0] % len(running)], now, kind == "retry")
        elif kind == "cancel" and policy.queues:
            cancelled.add(number := list(policy.queues)[details[0] % len(policy.queues)])
            policy.close(number)
        elif kind in ("lose", "beat") and maxima:
            name = list(maxima)[details[0] % len(maxima)]
            policy.beat(name, details[0] / 99, 0.5, now)
            if kind == "lose":
                for job in [job for job, each in running.items() if each.worker == name]:
                    end(job, now, again=True)
                policy.remove(name, now)
                del maxima[name]
        place(now)
    while running:
        end(next(iter(running)), len(events))
        place(len(events))
    for job, ways in demands.items():
        feasible = any(fits(way, maximum) for way in ways for maximum in maxima.values())
        assert done[job] == 1 if feasible and job // 1000 not in cancelled else done[job] <= 1


def test_simulated_sharing_beats_a_worker_for_each_client():
    clients = [(5, 50), (5, 50), (7, 50), (7, 50)]
    shared = simulate(CAPACITIES, clients)
    assert shared.throughput > simulate(CAPACITIES, clients, OneClientAtATime).throughput
    assert shared.throughput > 1.5 * simulate(CAPACITIES, clients, OneJobAtATime).throughput


def test_a_thousand_simulated_workers_are_nine_tenths_used():
    result = simulate(CAPACITIES * 250, [(5, 1400), (5, 1400), (7, 1000), (7, 1000)])
    assert result.utilisation >= 0.9
