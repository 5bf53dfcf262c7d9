"""How a criteria file differs from its metric, and what each difference did to the agreement."""

from dataclasses import dataclass, replace

from steelyard.metric_bank.criteria import Criterion
from steelyard.optimizers.learning.assemble import Scored, fuse_candidates
from steelyard.optimizers.learning.plan import Run
from steelyard.programs.learned.criteria_file import CriteriaFile, entry
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.storage import MetricData
from steelyard.programs.learned.teaching import Teaching

OPTIMISTIC = (
    "The criteria were edited after they had been measured on these labels. If the report guided the edits, this τ is "
    "optimistic: confirm it on new labels."
)


@dataclass(frozen=True)
class Edits:
    saved: MetricData
    before: CriteriaFile
    after: CriteriaFile  # a criterion that was left alone is the saved one, with its card

    @classmethod
    def of(cls, saved: MetricData, file: CriteriaFile | None) -> "Edits":
        before = saved.criteria_file()
        if file is None:
            return cls(saved, before, before)
        old = {each.name: each for each in before.criteria}
        new = {each.name: each for each in file.criteria}
        new |= {name: each for name, each in old.items() if name in new and entry(new[name]) == entry(each)}
        if saved.format_version == 1:  # its folder had no list to edit, so the file's silence removes nothing
            new = old | new
        guidelines = before.guidelines if file.guidelines is None else file.guidelines
        return cls(saved, before, CriteriaFile(list(new.values()), file.rules, guidelines))

    @property
    def changed(self) -> list[Criterion]:
        return [each for each in self.after.criteria if each not in self.before.criteria]

    @property
    def removed(self) -> list[str]:
        return [each.name for each in self.before.criteria if each.name not in self._names()]

    @property
    def owner(self) -> CriteriaFile:
        own = [each for each in self.after.criteria if each.kind == "user"]
        return CriteriaFile(own, self.after.rules, self._added_guidelines())

    def teaching(self, fresh: Teaching) -> Teaching:
        """The saved record with these edits, and `fresh`'s settings."""
        old = self.saved.teaching or Teaching(asked=self.before.criteria)
        changed, listed = {each.name: each for each in self.changed}, self.after.guidelines or ()
        removed = {*old.removed, *self.removed} - self._names()
        asked = [changed.get(each.name, each) for each in old.asked]
        asked += [each for each in changed.values() if each not in asked]
        # A removed criterion stays in the prompts until they change anyway, so that the store still answers them.
        if [*map(wording, asked)] != [*map(wording, old.asked)]:
            asked = [each for each in asked if each.name in self._names()]
        rejected = [*old.rejected_guidelines, *(self.before.guidelines or ())]
        return replace(
            fresh,
            asked=asked,
            removed=sorted(removed),
            own_guidelines=[line for line in listed if line in old.own_guidelines or line in self._added_guidelines()],
            rejected_guidelines=[line for line in dict.fromkeys(rejected) if line not in listed],
            labels=old.labels,
        )

    def effects(self, run: Run, scored: Scored, metric: LearnedMetric) -> list[str]:
        """A sentence for each edit, then one for all of them."""
        assert metric.agreement
        said = [self._on_criterion(each, run, scored, metric) for each in self.changed]
        for name in self.removed:
            kept = replace(run, teaching=replace(run.teaching, removed=[n for n in run.teaching.removed if n != name]))
            figures = f"τ is {_tau(run, scored):.2f} without it and {_tau(kept, scored):.2f} with it"
            had = f"it had {self.saved.weights.shares()[name]:.0%} of the weight"
            said.append(f"Removed {name}: {figures if name in scored.table.cells else had}.")
        old_rules = {rule.name for rule in self.before.rules}
        for rule in (rule for rule in self.after.rules if rule not in self.before.rules):
            broken = sum(rule.name in result.failed for _, result in metric.learned_from)
            verb = "Changed" if rule.name in old_rules else "Added"
            said.append(f"{verb} the rule {rule.name}: {broken} of {len(metric.learned_from)} labelled rows break it.")
        said += [f"Removed the rule {name}." for name in sorted(old_rules - {rule.name for rule in self.after.rules})]
        if list(self.after.guidelines or ()) != list(self.before.guidelines or ()) and scored.teaching:
            name = scored.labelled.rating.name
            said.append(f"Edited the guidelines: {self._own_tau(name, metric)}.")
        if said and (old := self.saved.evaluation.agreement):
            labels = "" if old.n == metric.agreement.n else f", and the labels from {old.n} to {metric.agreement.n}"
            change = f"from {old.tau:.2f} to {metric.agreement.tau:.2f}{labels}"
            said.append(f"Together, and counting safeguards and checks, the edits took τ {change}.")
        return said

    def _on_criterion(self, criterion: Criterion, run: Run, scored: Scored, metric: LearnedMetric) -> str:
        name = criterion.name
        verb = "Changed" if any(each.name == name for each in self.before.criteria) else "Added"
        without = replace(run, teaching=replace(run.teaching, removed=[*run.teaching.removed, name]))
        figures = f"τ is {_tau(run, scored):.2f} with it and {_tau(without, scored):.2f} without it"
        return f"{verb} {name}: {figures}; {self._own_tau(name, metric)}."

    def _own_tau(self, name: str, metric: LearnedMetric) -> str:
        old, new = (each.correlations.get(name) for each in (self.saved.evaluation, metric.evaluation))
        return f"{name} alone gets τ {new or 0.0:.2f}" + ("" if old is None else f", where it got {old:.2f}")

    def _names(self) -> set[str]:
        return {each.name for each in self.after.criteria}

    def _added_guidelines(self) -> list[str]:
        return [line for line in self.after.guidelines or () if line not in (self.before.guidelines or ())]


def wording(criterion: Criterion) -> tuple[object, ...]:
    return criterion.name, criterion.question, criterion.levels


def _tau(run: Run, scored: Scored) -> float:
    """Of the weights alone, before safeguards and must-pass checks."""
    table = scored.table.only(scored.table.cells.keys() - set(run.teaching.removed))
    return fuse_candidates(run, replace(scored, table=table)).agreement.tau
