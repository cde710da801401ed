"""How much of a title's weight occurs in a whole note, and in its best window."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedicd.compiled import compiled
from fedicd.models.heads.mention.runs import Places, Unsigned
from fedicd.models.heads.mention.windows import Windows

FEATURES = 17
SCORE, _AMONG_RIVALS, _IN_ITS_WINDOW = 0, 4, 5

# A whole title with one or two rare words then scores about 1.
_SCORE_SCALE = np.float32(4)
# Under this score for the whole note, a title is not worth looking for in windows.
_FAINTEST = np.float32(0.03)
# At the upper levels a code has the titles of all its descendants, and only the likeliest count.
_MOST_OF_A_CODE = 12
# A code's own title wins a tie with an inherited one.
_INHERITED = 0.999
_REPEAT, _NEARLY_ALL = np.float32(0.95), np.float32(0.9)
_ZERO, _TEN, _MOST_MISSING = np.float32(0), np.float32(10), np.float32(30)
_LOGS = np.log(np.arange(1, 33))

Floats = NDArray[np.float32]


class Rows(NamedTuple):
    """A sparse matrix."""

    edges: Unsigned
    """Where each row starts, and the last ends."""
    columns: Unsigned
    weights: Floats


class TitleFacts(NamedTuple):
    """For each title."""

    totals: Floats
    first_words: Places
    rarest_words: Places
    inherited: NDArray[np.bool_]


class Likeliest(NamedTuple):
    """The titles that are worth looking for, best first within each group."""

    groups: Unsigned
    """Those that have any."""
    shares: Floats
    """For each of them, the largest share of one of its titles that the note has."""
    edges: Unsigned
    titles: Unsigned
    bounds: Floats
    """Each one's score if the whole note were one window."""


@compiled
def transposed(rows: Rows, width: int) -> Rows:
    """Each of its rows is sorted."""
    edges, columns, weights = rows
    starts = np.zeros(width + 2, np.uint32)
    for column in columns:
        starts[column + 2] += 1
    for column in range(width):
        starts[column + 2] += starts[column + 1]
    owners, moved = np.zeros(len(columns), np.uint32), np.zeros(len(columns), np.float32)
    for row in range(len(edges) - 1):
        for entry in range(edges[row], edges[row + 1]):
            place = starts[columns[entry] + 1]
            owners[place], moved[place] = row, weights[entry]
            starts[columns[entry] + 1] += 1
    return Rows(starts[:-1], owners, moved)


@compiled
def _score(amount: np.float32, total: np.float32) -> np.float32:
    share = amount / total
    return share * share * np.sqrt(amount) / _SCORE_SCALE


@compiled
def _log(count: int) -> float:
    return float(_LOGS[count - 1] if 0 < count <= len(_LOGS) else np.log(count))


@compiled
def upper_bounds(by_spelling: Rows, anywhere: Floats, totals: Floats, owners: Unsigned) -> Floats:
    """The titles start with one for each code. `owners` are the codes of those that follow."""
    edges, titles, weights = by_spelling
    amounts, codes = np.zeros(len(totals), np.float32), len(totals) - len(owners)
    for spelling in range(len(anywhere)):
        likeness = anywhere[spelling]
        if likeness > 0:
            for entry in range(edges[spelling], edges[spelling + 1]):
                amounts[titles[entry]] += weights[entry] * likeness
    # A loop of its own, which the processor can do for several titles at once.
    for title in range(len(totals)):
        amounts[title] = _score(amounts[title], totals[title])
    for title, bound in enumerate(amounts[codes:]):
        amounts[owners[title]] = max(amounts[owners[title]], bound)
    return amounts[:codes]


@compiled
def likeliest(
    by_title: Rows, anywhere: Floats, totals: Floats, starts: Unsigned, ends: Unsigned
) -> Likeliest:
    """A group has the titles from its start to its end."""
    edges, words, weights = by_title
    room, size = len(starts) * _MOST_OF_A_CODE + 1, 0
    titles, bounds = np.empty(room, np.uint32), np.empty(room, np.float32)
    groups, shares = np.zeros(len(starts), np.uint32), np.zeros(len(starts), np.float32)
    kept = np.zeros(len(starts) + 1, np.uint32)
    for group in range(len(starts)):
        first = end = int(kept[size])
        share = _ZERO
        for title in range(starts[group], ends[group]):
            amount = _ZERO
            for entry in range(edges[title], edges[title + 1]):
                amount += weights[entry] * anywhere[words[entry]]
            share, bound = max(share, amount / totals[title]), _score(amount, totals[title])
            if bound > _FAINTEST:
                place = end
                while place > first and bounds[place - 1] < bound:
                    titles[place], bounds[place] = titles[place - 1], bounds[place - 1]
                    place -= 1
                titles[place], bounds[place] = title, bound
                end = min(end + 1, first + _MOST_OF_A_CODE)
        groups[size], shares[size], kept[size + 1] = group, share, end
        size += end > first
    return Likeliest(groups[:size], shares[:size], kept[: size + 1], titles, bounds)


@compiled
def spellings_of(by_title: Rows, likely: Likeliest, spellings: int) -> NDArray[np.bool_]:
    used = np.zeros(spellings, np.bool_)
    for title in likely.titles[: likely.edges[-1]]:
        for entry in range(by_title.edges[title], by_title.edges[title + 1]):
            used[by_title.columns[entry]] = True
    return used


@compiled
def best_titles(by_title: Rows, facts: TitleFacts, likely: Likeliest, windows: Windows) -> Places:
    """For each of its groups, or -1."""
    edges, words, weights = by_title
    of_spelling, firsts, wide = windows.edges, windows.firsts, windows.wide
    chosen = np.zeros(len(likely.edges) - 1, np.intp)
    amounts = np.zeros(windows.reach.shape[1], np.float32)
    # A window's amount is stale unless the title in hand was the last to add to it.
    adders = np.zeros(len(amounts), np.uint32)
    for group in range(len(chosen)):
        chosen[group], best = -1, 0.0
        if likely.edges[group] + 1 == likely.edges[group + 1]:
            chosen[group] = likely.titles[likely.edges[group]]
            continue
        for row in range(likely.edges[group], likely.edges[group + 1]):
            if likely.bounds[row] <= best:
                break
            title, peak = likely.titles[row], _ZERO
            for entry in range(edges[title], edges[title + 1]):
                word, weight = words[entry], weights[entry]
                for cell in range(of_spelling[word], of_spelling[word + 1]):
                    window = firsts[cell]
                    so_far = amounts[window] if adders[window] == row + 1 else _ZERO
                    amounts[window], adders[window] = so_far + weight * wide[cell], row + 1
                    peak = max(peak, amounts[window])
            score = _score(peak, facts.totals[title])
            merit = np.float64(score) * (_INHERITED if facts.inherited[title] else 1.0)
            if merit > best:
                chosen[group], best = title, merit
    return chosen


@compiled
def describe(
    by_title: Rows,
    facts: TitleFacts,
    likely: Likeliest,
    chosen: Places,
    sources: int,
    windows: Windows,
    anywhere: Floats,
    start: int,
    length: int,
    features: Floats,
    word_ranges: Places,
) -> None:
    """Fills each row whose `chosen` title this stretch matches better than earlier ones did.

    The note has `length` words.
    """
    edges, words, weights = by_title
    reach, of_spelling, firsts, wide, narrow, opening = windows
    width, count = reach.shape
    # For each window: the amount, that in its first few words, and the last group that opened it.
    sums, used = np.zeros((count, 3), np.float32), np.zeros(count + 1, np.uint32)
    # The strongest title of any code that is found at about the same words, in its source.
    rivals = np.zeros((sources, count), np.float32)
    in_window = np.zeros((sources, count), np.float32)
    places = np.zeros(len(chosen), np.uint32)
    for group in range(len(chosen)):
        title = chosen[group]
        if title < 0:
            continue
        source = likely.groups[group] % np.uint32(sources)
        total, mark = facts.totals[title], np.float32(group + 1)
        amount, tightest, size = _ZERO, _ZERO, np.uint32(0)
        for entry in range(edges[title], edges[title + 1]):
            word, weight = words[entry], weights[entry]
            for cell in range(of_spelling[word], of_spelling[word + 1]):
                window = used[size] = firsts[cell]
                before = sums[window, 0]
                size = np.uint32(size + (before == 0))
                own = sums[window, 0] = before + weight * wide[cell]
                tight = sums[window, 1] = sums[window, 1] + weight * narrow[cell]
                sums[window, 2] = max(sums[window, 2], mark * np.float32(opening[cell]))
                amount, tightest = max(amount, own), max(tightest, tight)

        # A title's best window opens with one of its words, and so does each that repeats it.
        score, place, repeats = _score(amount, total), count, 0
        is_better, of_source = score > features[group, SCORE], in_window[source]
        for window in used[:size]:
            own, sums[window, 0], sums[window, 1] = sums[window, 0], 0, 0
            if is_better:
                of_source[window] = max(of_source[window], _score(own, total))
                repeats += (own >= _REPEAT * amount) & (sums[window, 2] == mark)
                place = min(place, window if own == amount else count)
        if not is_better:
            chosen[group] = -1
            continue
        first, last, matched = count, 0, 0
        for word in range(place, min(place + width, count)):
            matches = (sums[word, 2] == mark) & (reach[word - place, place] > 0)
            first, last = min(first, word if matches else count), word if matches else last
            matched += matches

        places[group] = place
        rivals[source, first] = max(rivals[source, first], score)
        rivals[source, last] = max(rivals[source, last], score)
        word_ranges[group, 0], word_ranges[group, 1] = start + first, start + last
        features[group, SCORE] = score
        features[group, 1] = amount / total
        features[group, 2] = amount / _TEN
        features[group, 3] = min(total - amount, _MOST_MISSING) / _TEN
        features[group, 6] = tightest / total
        features[group, 7] = anywhere[facts.first_words[title]]
        features[group, 8] = anywhere[facts.rarest_words[title]]
        features[group, 9] = _log(1 + repeats)
        features[group, 10] = (start + place) / length
        features[group, 11] = facts.inherited[title]
        features[group, 12] = amount > _NEARLY_ALL * total
        features[group, 13] = _log(int(edges[title + 1] - edges[title]))
        features[group, 14] = _log(matched)
        features[group, 15] = (last - first + 1 - matched) / 2
        features[group, 16] = likely.shares[group]

    for group in range(len(chosen)):
        if chosen[group] >= 0:
            source, score = likely.groups[group] % np.uint32(sources), features[group, SCORE]
            first, last = word_ranges[group, 0] - start, word_ranges[group, 1] - start
            rival = max(rivals[source, first], rivals[source, last])
            features[group, _AMONG_RIVALS] = score / rival
            features[group, _IN_ITS_WINDOW] = score / in_window[source, places[group]]
