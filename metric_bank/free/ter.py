"""Translation edit rate (Snover et al., 2006), equal to sacrebleu's and many times faster.

sacrebleu fills a table of edit distances in Python for every shift that it tries, within a beam around the diagonal.
Here each word becomes one character, so that rapidfuzz gives the distances. Without a beam they can only be lower, and
they are the same whenever the best alignment stays inside it. For the rare one that does not, sacrebleu is asked.
"""

import math
from collections.abc import Iterator
from functools import cache
from itertools import chain

from rapidfuzz.distance.Levenshtein import distance
from sacrebleu.metrics.lib_ter import BeamEditDistance, trace_to_alignment

from steelyard.core.rows import Row
from steelyard.metric_bank.text import spaced

# The limits of sacrebleu's search, on which its values depend.
_BEAM, _LONGEST_SHIFT, _FARTHEST_SHIFT, _MOST_TRIES = 25, 10, 50, 1000
_REVERSED = str.maketrans("id", "di")


def ter(row: Row) -> float:
    texts = [spaced(text).lower().split() for text in (row.output, *row.references)]
    codes = {word: chr(number) for number, word in enumerate(dict.fromkeys(chain(*texts)))}
    output, *references = ("".join(map(codes.__getitem__, text)) for text in texts)
    edits = min(_edits(output, reference) for reference in references)
    length = sum(map(len, references)) / len(references)
    return 100 * (edits / length if length else float(edits > 0))


def _edits(output: str, reference: str) -> int:
    """Make the best shift for as long as one lowers the edit distance, and count each as one more edit."""
    if not reference:
        return len(output)
    in_beam = cache(lambda: BeamEditDistance(list(reference)))
    aligned = cache(lambda text: _alignment(text, reference) or in_beam()(list(text)))
    shifts = tries = 0
    while True:
        cost, steps = aligned(output)
        tried = list(_shifts(output, reference, steps))
        tries += len(tried)
        if tries >= _MOST_TRIES:
            return shifts + cost
        best: tuple[int, tuple[int, ...]] = (cost, ())
        shifted = output
        for least, order, text in sorted((distance(text, reference), order, text) for order, text in set(tried)):
            if (least, order) >= best:
                break
            best, shifted = min((best, shifted), ((aligned(text)[0], order), text))
        if shifted == output:
            return shifts + cost
        output, shifts = shifted, shifts + 1


def _alignment(output: str, reference: str) -> tuple[int, str] | None:
    """The edit distance and its steps, with ties broken as in sacrebleu. None if they leave its beam."""
    i, j, steps = len(output), len(reference), ""
    slope = j / i if i else 1
    total = left = distance(output, reference)
    while i and j:
        if not -_BEAM <= j - math.floor(i * slope) < _BEAM:
            return None
        if output[i - 1] == reference[j - 1]:
            i, j, steps = i - 1, j - 1, " " + steps
        elif distance(output[: i - 1], reference[: j - 1]) < left:
            i, j, left, steps = i - 1, j - 1, left - 1, "s" + steps
        elif distance(output[: i - 1], reference[:j]) < left:
            i, left, steps = i - 1, left - 1, "d" + steps
        else:
            j, left, steps = j - 1, left - 1, "i" + steps
    return None if math.floor(i * slope) > _BEAM else (total, "d" * i + "i" * j + steps)


def _shifts(output: str, reference: str, steps: str) -> Iterator[tuple[tuple[int, ...], str]]:
    """Each way to move a misplaced run of words next to its match, with its rank among equally good ones."""
    partner, wrong_in_reference, wrong_in_output = trace_to_alignment(steps.translate(_REVERSED))
    partner[-1] = -1
    length = len(output)
    places: dict[str, list[int]] = {}
    for j, word in enumerate(reference):
        places.setdefault(word, []).append(j)
    for i, word in enumerate(output):
        for j in places.get(word, ()):
            if partner[j] == i or abs(i - j) > _FARTHEST_SHIFT:
                continue
            for size in range(1, _LONGEST_SHIFT + 1):
                if i + size > length or output[i : i + size] != reference[j : j + size] or i < partner[j] < i + size:
                    break
                if 1 in wrong_in_output[i : i + size] and 1 in wrong_in_reference[j : j + size]:
                    rest = output[:i] + output[i + size :]
                    for target in {partner[place] + 1 for place in range(j - 1, j + size)}:
                        at = target - size if target > i + size else target
                        yield (-size, i, target), rest[:at] + output[i : i + size] + rest[at:]
