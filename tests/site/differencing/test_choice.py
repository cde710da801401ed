"""Histories of exports, held against a search of every combination of their jobs."""

import itertools
import random

import numpy as np
import pytest

from fedicd.site.differencing.choice import NOTE_BITS, Earlier, choose

MINIMUM = 4


def note(patient, version=0):
    return patient << NOTE_BITS | version


def notes(patients, version=0):
    return {note(patient, version) for patient in patients}


def patients(chosen):
    return {key >> NOTE_BITS for key in chosen}


def keys(values):
    return np.array(sorted(values), np.uint64)


class Split:
    def __init__(self, minimum=MINIMUM, first_release=(), other_kind=()):
        self.minimum, self.jobs = minimum, []
        self.old, self.others = [*map(keys, first_release)], [*map(keys, other_kind)]

    def run(self, offered):
        """The notes that the job uses, or None if it is refused."""
        own = [*self.old, *(keys(patients(job)) for job in self.jobs)]
        rewritten = [keys(patients(job)) for job in self.jobs if job - offered and offered - job]
        earlier = Earlier(own, [*map(keys, self.jobs)], [*own, *self.others], rewritten)
        offer = keys(offered)
        chosen = choose(offer >> np.uint64(NOTE_BITS), offer, earlier, self.minimum, self.minimum)
        if chosen is None:
            return None
        self.jobs.append(set(offer[chosen].tolist()))
        return self.jobs[-1]


def fewest_covered(jobs, owner):
    """By any combination with weights from -2 to 2 that cancels the other sites."""
    items = sorted(set().union(*jobs))
    used = np.array([[item in job for item in items] for job in jobs], int)
    weights = np.array([w for w in itertools.product(range(-2, 3), repeat=len(jobs)) if not sum(w)])
    covered = np.unique(weights @ used != 0, axis=0)
    return min(
        {len({owner(items[n]) for n in np.flatnonzero(row)}) for row in covered} - {0} or {99}
    )


@pytest.mark.parametrize("seed", range(60))
def test_no_combination_of_five_jobs_covers_fewer_than_the_minimum(seed):
    dice, split = random.Random(seed), Split()
    export, newcomers = notes(range(dice.choice([2, 3, 9, 30]))), itertools.count(100)
    exports = []
    for version in range(1, 6):
        exports.append(set(export))
        if (used := split.run(export)) is not None:
            assert used <= export
        some = dice.sample(sorted(export), min(len(export), dice.choice([1, 1, 2, 5])))
        export = dice.choice(
            [
                export - set(some),
                export | notes(itertools.islice(newcomers, dice.choice([1, 3, 4, 6]))),
                export | notes(patients(some), version),
                export - set(some) | notes(patients(some), version),
                notes(patients(export - set(some)), version),
                notes(itertools.islice(newcomers, 5)),
                dice.choice(exports),
            ]
        )
    assert fewest_covered(split.jobs, lambda key: key >> NOTE_BITS) >= MINIMUM
    assert fewest_covered([*map(patients, split.jobs)], lambda patient: patient) >= MINIMUM


def test_the_search_finds_what_three_jobs_isolate_although_each_pair_is_far_apart():
    jobs = [set(range(20)), set(range(4, 20)), set(range(20)) - {4, 5, 6, 7}, set(range(9, 20))]
    assert min(len(a ^ b) for a, b in itertools.combinations(jobs, 2)) >= MINIMUM
    assert fewest_covered(jobs, lambda patient: patient) == 1


def test_a_first_job_takes_everyone_however_few_and_so_does_its_repeat():
    split = Split()
    assert split.run(notes([1, 2])) == split.run(notes([1, 2])) == notes([1, 2])


def test_those_who_leave_with_a_patient_stay_out_and_the_next_to_leave_gets_others():
    split, everyone = Split(), set(range(30))
    split.run(notes(everyone))
    assert split.run(notes(everyone - {9})) == notes(everyone - {9, 0, 1, 2})
    assert split.run(notes(everyone - {9, 1})) == split.jobs[1]
    assert split.run(notes(everyone - {9, 20})) == split.jobs[1] - notes([20, 3, 4, 5])
    assert split.run(notes(everyone - {20})) == notes(everyone - {20, 3, 4, 5})


def test_new_patients_and_new_notes_wait_until_there_are_enough():
    split, first = Split(), notes(range(10))
    split.run(first)
    assert split.run(first | notes([20, 21, 22])) == first
    assert split.run(first | {note(1, version) for version in range(9)}) == first
    more = first | notes([1, 2, 3, 4], 1)
    assert split.run(more) == more


def test_a_corrected_note_leaves_with_others():
    split = Split()
    split.run(notes(range(10)))
    assert split.run(notes(range(9)) | {note(9, 1)}) == notes(range(3, 9))


def test_a_letterhead_on_some_notes_does_not_hide_a_correction_to_one():
    split = Split()
    split.run(notes(range(20)))
    assert len(split.run(notes(range(8), 1) | notes(range(8, 20)))) == 20 - MINIMUM


def test_rewriting_every_note_does_not_hide_that_one_patient_left():
    split = Split()
    split.run(notes(range(10)))
    assert split.run(notes(range(9), 1)) == notes(range(3, 9), 1)


def test_a_small_split_that_loses_a_patient_is_refused_until_enough_have_come():
    split = Split()
    split.run(notes([1, 2, 3]))
    assert split.run(notes([1, 2])) is None
    assert split.run(notes([1, 2, 10, 11, 12, 13])) == notes([10, 11, 12, 13])


def test_jobs_of_the_first_release_that_were_close_neither_block_nor_are_added_to():
    split = Split(first_release=[range(30), range(31)])
    used = patients(split.run(notes(range(31))))
    assert len(used) == 31 - MINIMUM
    assert min(len(used ^ set(range(count))) for count in (30, 31)) >= MINIMUM
    assert Split(first_release=[range(2), range(3)]).run(notes(range(3))) == notes(range(3))


def test_pretraining_and_coding_are_kept_apart_unless_that_takes_most_of_a_split():
    assert Split(other_kind=[range(20)]).run(notes(range(21))) == notes(range(20))
    assert Split(other_kind=[range(21)]).run(notes(range(20))) == notes(range(MINIMUM, 20))
    assert Split(other_kind=[range(6)]).run(notes(range(5))) == notes(range(5))


def test_a_withdrawn_note_takes_others_along_although_every_patient_stays():
    split, first, later = Split(), notes(range(10)), notes(range(10), 1)
    split.run(first)
    split.run(first | later)
    assert split.run(first | notes(range(9), 1)) == first | notes(range(3, 9), 1)
