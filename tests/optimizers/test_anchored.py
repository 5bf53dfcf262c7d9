import numpy as np
import pandas as pd
import pytest
from scipy.stats import somersd

import steelyard
from steelyard import InputError

JUDGES = ["overall", "tone", "facts"]


def table(rows, seed, judge_noise=0.5):
    """The overall score misses part of what raters want, which `tone` has. The counts are noise."""
    rng = np.random.default_rng(seed)
    quality, tone = rng.normal(size=(2, rows))
    noisy = {"overall": quality + judge_noise * rng.normal(size=rows), "tone": tone, "facts": rng.normal(size=rows)}
    counts = {f"count_{n}": rng.normal(size=rows) for n in range(20)}
    return pd.DataFrame(noisy | counts), quality + 0.6 * tone + 0.3 * rng.normal(size=rows)


def test_the_correction_grows_with_the_labels_and_noise_stays_out():
    few, many = (steelyard.fuse(*table(rows, 0), judges=JUDGES, anchor="overall") for rows in (12, 150))
    assert few.weights["overall"] > 0.8 and 0.25 < many.weights["tone"] < 0.5
    assert {*few.weights, *many.weights} <= set(JUDGES) and many.anchored
    assert many.agreement.baselines["plain_judge"].lead_low > 0


def test_a_count_joins_only_when_it_clearly_helps_and_is_allowed():
    scores, labels = table(100, 1)
    labels = labels - 0.8 * scores["count_3"]
    assert steelyard.fuse(scores, labels, judges=JUDGES, anchor="overall").weights["count_3"] < -0.15
    assert "count_3" not in steelyard.fuse(scores, labels, judges=JUDGES, anchor="overall", judges_only=True).weights


def test_a_weak_anchor_is_one_candidate_among_others():
    scores, labels = table(100, 2, judge_noise=6)
    anchored, plain = (steelyard.fuse(scores, labels, judges=JUDGES, anchor=anchor) for anchor in ("overall", None))
    assert not anchored.anchored and anchored.weights == pytest.approx(plain.weights)


def test_the_anchor_alone_is_measured_as_the_plain_judge_and_its_ties_count_half():
    scores, labels = table(60, 3)
    agreement = steelyard.fuse(scores[["overall"]].round(), labels, anchor="overall").agreement
    assert agreement.baselines["plain_judge"].lead == 0
    assert agreement.somers_d == pytest.approx(somersd(labels, scores["overall"].round()).statistic)


def test_thumbs_give_a_probability_and_a_threshold_that_most_successes_reach():
    (scores, labels), (unseen, truth) = table(400, 4), table(4000, 5)
    fusion = steelyard.fuse(scores, (labels > 0.8).astype(int), judges=JUDGES, anchor="overall")
    predicted, up = fusion.predict(unseen), truth > 0.8
    for low, high in ((0, 0.1), (0.1, 0.4), (0.4, 1)):
        band = (low <= predicted) & (predicted < high)
        assert predicted[band].mean() == pytest.approx(up[band].mean(), abs=0.1)
    passed = predicted >= fusion.model.threshold
    assert passed[up].mean() > 0.7 > 0.3 > passed[~up].mean()


def test_a_wrong_anchor_is_refused():
    with pytest.raises(InputError, match="no column 'overal'"):
        steelyard.fuse(*table(20, 0), anchor="overal")
    with pytest.raises(InputError, match="paper"):
        steelyard.fuse(*table(20, 0), anchor="overall", recipe="paper")
