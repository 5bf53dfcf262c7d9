from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.cross_decomposition import PLSRegression
from sklearn.metrics import roc_auc_score

from steelyard import InputError, fuse
from steelyard.core.stats.resampling import assign_folds, shuffled_labels
from steelyard.optimizers.fusion.agreement import kendall_taus, resampled_taus
from steelyard.optimizers.fusion.diagnostics import rater_agreement

HANNA = Path(__file__).parents[3] / "shared" / "data" / "hanna_scores.csv"


def simulated(strengths, rows=80, seed=0):
    rng = np.random.default_rng(seed)
    quality = rng.normal(size=rows)
    scores = pd.DataFrame({name: 3 + 2 * (s * quality + rng.normal(size=rows)) for name, s in strengths.items()})
    return scores, 50 + 10 * (quality + 0.5 * rng.normal(size=rows))


def noise(count):
    return {f"noise{number}": 0 for number in range(count)}


@pytest.fixture
def no_p_value(monkeypatch):
    """For tests that never read it. Shuffles are most of the work where there are many units to choose from."""
    monkeypatch.setattr("steelyard.optimizers.fusion.fitting.PERMUTATIONS", 1)


def test_the_papers_recipe_is_its_published_procedure():
    strengths = {"judge": 1, "backwards_judge": -2, "metric": 1.5, "backwards_metric": -1, "weak": 0.6, **noise(6)}
    scores, labels = simulated(strengths)

    def pls(columns):
        return PLSRegression(n_components=1).fit(scores[columns], labels)

    top = list(scores.columns[np.argsort(-np.abs(pls(scores.columns).x_weights_[:, 0]))[:5]])
    kept = [name for name, weight in zip(top, pls(top).coef_[0], strict=True) if weight > 0 or "judge" not in name]
    fusion = fuse(scores, labels, judges=["judge", "backwards_judge"], recipe="paper")
    assert set(fusion.weights) == set(kept) == {"judge", "metric", "backwards_metric", "weak"}
    unseen = simulated(strengths, seed=1)[0] * 2
    assert fusion.predict(unseen) == pytest.approx(pls(kept).predict(unseen[kept]))


def test_the_default_keeps_what_is_free_under_the_sign_rule():
    scores, labels = simulated({"judge": 1, "backwards_judge": -1, "backwards_metric": -1, **noise(7)})
    fusion = fuse(scores.assign(constant=0.1), labels, judges=["judge", "backwards_judge"])
    assert set(fusion.weights) == set(scores.columns) - {"backwards_judge"}
    assert fusion.weights["backwards_metric"] < 0 < fusion.weights["judge"]


def test_copies_of_a_weak_candidate_do_not_outvote_a_strong_one():
    scores, labels = simulated({"strong": 1.5, "weak": 0.5})
    copied = scores.assign(**{f"copy{number}": scores["weak"] for number in range(9)})
    alone, crowded = fuse(scores, labels), fuse(copied, labels)
    assert crowded.weights["strong"] > 0.6
    assert crowded.agreement.tau == pytest.approx(alone.agreement.tau, abs=0.03)


def test_a_paid_candidate_must_earn_its_cost(no_p_value):
    scores, labels = simulated({"free": 1.5, "useful": 1.5, "its_panel_mate": 0.4, "useless": 0}, rows=200)
    scores["redundant"] = scores["useful"] + np.random.default_rng(5).normal(size=200) * scores["useful"].std()
    units = {"useful": "panel", "its_panel_mate": "panel", "useless": "call", "redundant": "model"}
    assert set(fuse(scores, labels, units=units).weights) == {"free", "useful", "its_panel_mate"}


def test_scores_keep_their_order_within_the_labels_range_and_do_not_extrapolate():
    scores, labels = simulated({"a": 3, "b": 3})
    fusion = fuse(scores, labels > np.quantile(labels, 0.15))
    steps = pd.DataFrame({name: np.linspace(column.min(), column.max(), 30) for name, column in scores.items()})
    predicted = fusion.predict(steps)
    assert (np.diff(predicted) > 0).all() and 0 < predicted[0] < predicted[-1] < 1
    assert fusion.predict(steps.tail(1) * 10) == pytest.approx(predicted[-1])


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_noise_is_not_called_agreement(recipe):
    fusions = [fuse(*simulated(noise(30), seed=seed), recipe=recipe, seed=seed) for seed in range(12)]
    assert abs(np.mean([fusion.agreement.tau for fusion in fusions])) < 0.08
    chance = [fusion for fusion in fusions if not fusion.agreement.significant]
    assert len(chance) >= 10
    assert all("no better than chance" in fusion.warnings[0] for fusion in chance)


def test_a_candidate_that_only_knows_the_group_is_not_significant():
    significant = 0
    for seed in range(10):
        rng, groups = np.random.default_rng(seed), np.repeat(np.arange(10), 8)
        scores = pd.DataFrame(rng.normal(size=(10, 20))[groups] + 0.1 * rng.normal(size=(80, 20)))
        significant += fuse(scores, rng.normal(size=10)[groups], groups).agreement.significant
    assert significant <= 2


def test_baselines_are_reported_and_named_when_they_win():
    scores, labels = simulated({"length": 4, "metric": 1.5, "judge": 0.2, **noise(20)})
    fusion = fuse(
        scores.drop(columns="length"), labels, judges=["judge"], length=scores["length"], plain_judge=scores["judge"]
    )
    baselines = fusion.agreement.baselines
    assert baselines["length"].tau > baselines["best_single"].tau > baselines["plain_judge"].tau
    assert baselines["plain_judge"].tau == pytest.approx(stats.kendalltau(scores["judge"], labels).statistic)
    assert baselines["plain_judge"].lead_low > 0
    assert any("no better than length alone" in warning for warning in fusion.warnings)


def test_the_figures_match_their_libraries():
    scores, labels = simulated({"a": 1, "b": 1})
    fusion = fuse(scores, labels > 45)
    agreement, (up, held_out) = fusion.agreement, fusion.held_out[["label", "score"]].T.to_numpy()
    assert agreement.tau == pytest.approx(stats.kendalltau(held_out, up).statistic)
    assert agreement.pearson == pytest.approx(stats.pearsonr(np.log(held_out / (1 - held_out)), up).statistic)
    assert agreement.spearman == pytest.approx(stats.spearmanr(held_out, up).statistic)
    assert agreement.auc == pytest.approx(roc_auc_score(up, held_out))
    assert 0.6 < agreement.balanced_accuracy < agreement.auc
    assert kendall_taus(held_out[:, None], up[:, None])[0] == pytest.approx(agreement.tau)
    counts = np.random.default_rng(0).integers(0, 3, len(up))
    drawn = stats.kendalltau(np.repeat(held_out.round(1), counts), np.repeat(up, counts)).statistic
    assert resampled_taus(held_out.round(1), up, counts[None].astype(float))[0] == pytest.approx(drawn)


def test_folds_keep_groups_whole_and_share_out_a_scarce_class():
    rng, thumbs = np.random.default_rng(0), np.array([0.0] * 10 + [1.0] * 60)
    assert list(np.bincount(assign_folds(np.arange(70), 5, rng, thumbs)[:10])) == [2] * 5
    groups = np.arange(70) % 14
    assert len(set(zip(groups, assign_folds(groups, 5, rng), strict=True))) == 14
    shuffled = shuffled_labels(groups.astype(float), groups, 1, rng)[:, 0]
    assert len(set(zip(groups, shuffled, strict=True))) == 14 and (shuffled != groups).any()


def test_withheld_cells_never_count():
    scores, labels = simulated({"first": 2, "second": 2, "free": 0.5})
    withheld = pd.DataFrame({"first": np.arange(80) < 40, "second": np.arange(80) >= 40})
    leaky = scores.assign(**{name: scores[name].mask(withheld[name], labels) for name in withheld})
    honest, tempted = (fuse(table, labels, withheld=withheld) for table in (scores, leaky))
    assert (honest.agreement, honest.weights) == (tempted.agreement, tempted.weights)
    unseen, truth = simulated({"first": 2, "second": 2, "free": 0.5}, rows=500, seed=1)
    assert stats.linregress(honest.predict(unseen), truth).slope == pytest.approx(1, abs=0.25)


def test_missing_is_not_zero():
    scores, labels = simulated({"a": 2, "b": 2, "c": 1})
    scores.loc[:3, "a"], labels[-5:] = np.nan, np.nan
    fusion = fuse(scores + 1000, labels)
    assert fusion.agreement.n == 75 and fusion.agreement.tau > 0.5
    assert "4 of 225 scores were missing" in fusion.warnings[-1]
    assert np.isnan(fusion.predict(scores.head(1) * np.nan)).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda scores, labels: (scores, labels[:-1]), "one per row"),
        (lambda scores, labels: (scores[:9], labels[:9]), "at least 10"),
        (lambda scores, labels: (scores, labels * 0), "different label"),
        (lambda scores, labels: (scores, labels, ["g"] * 80), "one group"),
        (lambda scores, labels: (scores, labels, None, ["absent"]), "no column absent"),
        (lambda scores, labels: (scores.assign(text="x"), labels), "'text' is not numeric"),
        (lambda scores, labels: (scores.mask(scores > 3), labels), "too many"),
        (lambda scores, labels: (scores, labels, None, (), "best"), "Unknown recipe"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(InputError, match=message):
        fuse(*change(*simulated({"a": 1, "b": 1})))


@pytest.mark.skipif(not HANNA.exists(), reason="needs HANNA's score table")
def test_reported_agreement_matches_unseen_groups_on_real_scores(no_p_value):
    table = pd.read_csv(HANNA)
    columns = [*table.filter(regex="^judge_chatgpt").columns[:15], *table.filter(regex="^metric_").columns[::5]]
    errors = []
    for start in range(0, 96, 8):
        train = table["group"].isin(table["group"].unique()[start : start + 8])
        rows, unseen = table[train], table[~train]
        fusion = fuse(rows[columns], rows["human_coherence"], rows["group"], columns[:15])
        actual = stats.kendalltau(fusion.predict(unseen), unseen["human_coherence"], nan_policy="omit").statistic
        errors.append(fusion.agreement.tau - actual)
    assert abs(np.mean(errors)) < 0.05


def test_a_cap_on_calls_picks_from_the_frontier_and_stays_held_out(no_p_value):
    scores, labels = simulated(
        {"free": 0.3, "weak": 0.8, "strong": 1.2, "mate": 1.0, "third": 1.0, **noise(2)}, rows=150
    )
    judges = [name for name in scores if name != "free"]
    units = {name: "panel" if name in ("strong", "mate") else name for name in judges}
    frontier = fuse(scores, labels, judges=judges, units=units).frontier
    assert [point.count for point in frontier] == list(range(6))
    assert frontier[0].tau + 0.2 < frontier[1].tau < frontier[3].tau + 0.02
    capped = fuse(scores, labels, judges=judges, units=units, max_calls_per_row=1)
    assert set(capped.weights) == {"free", "strong", "mate"} and capped.agreement.tau == frontier[1].tau


def test_the_best_of_many_useless_judges_does_not_look_good_under_a_cap(no_p_value):
    taus = []
    for seed in range(3):
        scores, labels = simulated(noise(12), rows=40, seed=seed)
        taus.append(fuse(scores, labels, judges=scores.columns, max_calls_per_row=2).agreement.tau)
    assert np.mean(taus) < 0.1


@pytest.mark.parametrize(("groups", "counts"), [(3, []), (4, [12, 18])])
def test_few_groups_repeat_no_point_of_the_learning_curve(groups, counts):
    fusion = fuse(*simulated({"a": 1.0}, rows=24), np.arange(24) % groups)
    assert [point.count for point in fusion.learning_curve] == counts


def test_the_learning_curve_rises_and_only_real_parts_are_settled():
    fusion = fuse(*simulated({"a": 0.5, "b": 0.5, "c": 0.5, **noise(25)}, rows=100))
    assert [point.count for point in fusion.learning_curve] == [20, 40, 80]
    assert fusion.learning_curve[0].tau + 0.05 < fusion.learning_curve[-1].tau
    assert min(fusion.chosen[name] for name in "abc") > 0.95 > np.median(list(fusion.chosen.values()))


def test_chosen_rows_shape_the_weights_and_not_the_agreement(no_p_value):
    scores, labels = simulated({"a": 0.7}, rows=400)
    extreme = np.abs(scores["a"] - 3) > 4
    rows = np.flatnonzero(extreme | (np.arange(400) < 80))
    fair = fuse(scores.iloc[rows], labels[rows], sampled=rows < 80).agreement
    assert fair.n == 80 and fair.tau + 0.05 < fuse(scores.iloc[rows], labels[rows]).agreement.tau


def test_raters_agreement_is_one_against_the_others():
    rng = np.random.default_rng(0)
    ratings = rng.normal(size=(400, 1)) + rng.normal(size=(400, 2))
    assert rater_agreement(ratings, 0) == pytest.approx(stats.kendalltau(*ratings.T).statistic, abs=0.01)
    assert rater_agreement([(1.0,)] * 50, 0) is None
