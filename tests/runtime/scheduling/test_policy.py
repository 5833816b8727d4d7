import math
import random
from collections import Counter

import pytest

from nnloop.protocol.results import Priority
from nnloop.runtime.scheduling import Account, Admission, Deadlines, FairQueue

LOW, MEDIUM, HIGH = Priority


def drained(queue):
    return [queue.pop() for _ in range(queue.size)]


def test_higher_priorities_go_first_and_each_keeps_its_order():
    queue = FairQueue()
    for item, priority in zip("abcdef", [LOW, MEDIUM, HIGH] * 2, strict=True):
        queue.push(item, priority, None)
    assert "".join(drained(queue)) == "cfbead"
    with pytest.raises(IndexError):
        queue.pop()


def test_owners_take_turns():
    queue = FairQueue()
    for item in ("a1", "a2", "a3", "a4", "b1", "b2", "c1"):
        queue.push(item, MEDIUM, item[0])
    assert drained(queue) == ["a1", "b1", "c1", "a2", "b2", "a3", "a4"]


def test_no_priority_starves_under_a_flood_of_higher_ones():
    queue = FairQueue()
    for priority in Priority:
        for number in range(1000):
            queue.push((priority, number), priority, None)
    served = [queue.pop()[0] for _ in range(1000)]
    for start in range(980):
        assert set(served[start : start + 20]) == set(Priority)
    shares = Counter(served)
    assert shares[HIGH] > 800 and shares[MEDIUM] > shares[LOW]


@pytest.mark.parametrize("seed", range(20))
def test_every_item_leaves_exactly_once(seed):
    rng, queue, waiting = random.Random(seed), FairQueue(), {}
    for item in range(600):
        waiting[item] = (rng.choice(list(Priority)), rng.randrange(4))
        queue.push(item, *waiting[item])
        if rng.random() < 0.3:
            gone = rng.choice(list(waiting))
            place = waiting.pop(gone)
            assert queue.remove(gone, *place) and not queue.remove(gone, *place)
        if waiting and rng.random() < 0.5:
            foreseen = queue.peek()
            assert queue.pop() == foreseen == min(one for one in waiting if waiting[one] == waiting[foreseen])
            del waiting[foreseen]
        assert queue.size == len(waiting)
    assert sorted(drained(queue)) == list(waiting)


def test_deadlines_expire_in_order_unless_discarded():
    deadlines = Deadlines()
    tickets = {item: deadlines.add(item, at) for item, at in {"c": 3, "a": 1, "b": 2, "d": 4}.items()}
    deadlines.discard(tickets["a"])
    assert deadlines.earliest == 2
    assert list(deadlines.expired(3)) == ["b", "c"]
    deadlines.discard(tickets["d"])
    assert deadlines.earliest == math.inf


def test_met_deadlines_do_not_pile_up():
    deadlines = Deadlines()
    deadlines.add("patient", 1)
    for item in range(10_000):
        deadlines.discard(deadlines.add(item, 3600))
    assert len(deadlines) < 100
    assert list(deadlines.expired(math.nextafter(math.inf, 0))) == ["patient"]


def test_admission_is_bounded_by_count_and_by_bytes():
    admission, account = Admission(3, 100), Account()
    assert [admission.take(account, nbytes) for nbytes in (60, 41, 20, 20, 0)] == [True, False, True, True, False]
    admission.give_back(account, 60)
    assert admission.take(account, 41)
    assert (admission.requests, admission.nbytes) == (account.requests, account.nbytes) == (3, 81)


def test_a_request_above_the_byte_limit_runs_alone():
    admission, account = Admission(10, 100), Account()
    assert admission.take(account, 10) and not admission.take(account, 1000)
    admission.give_back(account, 10)
    assert admission.take(account, 1000) and not admission.take(account, 10)
    admission.give_back(account, 1000)
    assert admission.nbytes == 0


def test_a_greedy_owner_leaves_room_for_modest_ones_but_that_is_bounded_too():
    admission, greedy = Admission(1000, 6400), Account()
    while admission.take(greedy, 100):
        pass
    assert admission.nbytes == 6400
    assert sum(admission.take(Account(), 100) for _ in range(100)) == 8
