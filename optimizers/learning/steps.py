"""The LM steps of learning, as they come or as they were compiled."""

from dataclasses import dataclass, field
from pathlib import Path

from steelyard.core.errors import InputError
from steelyard.programs.judging.judges import Rater
from steelyard.programs.proposing.proposers import Drafter, Proposer, Reviser, RubricProposer
from steelyard.programs.proposing.selector import Selector
from steelyard.programs.proposing.teacher import Teacher
from steelyard.programs.saved_steps import load_program, save_program


@dataclass(frozen=True)
class Steps:
    """A folder holds each as NAME.json. One that is absent is used uncompiled."""

    proposer: Proposer = field(default_factory=Proposer)
    rubric_proposer: RubricProposer = field(default_factory=RubricProposer)
    reviser: Reviser = field(default_factory=Reviser)
    selector: Selector = field(default_factory=Selector)
    rater: Rater = field(default_factory=Rater)  # its instructions open every criterion's prompt
    drafter: Drafter = field(default_factory=Drafter)
    teacher: Teacher = field(default_factory=Teacher)

    @classmethod
    def load(cls, folder: str | Path | None) -> "Steps":
        if folder is None:
            return cls()
        kinds = {name: type(step) for name, step in vars(cls()).items()}
        paths = {name: path for name in kinds if (path := Path(folder).expanduser() / f"{name}.json").is_file()}
        if not paths:
            raise InputError(f"{folder} holds no compiled step, such as proposer.json. Correct `steps`.")
        return cls(**{name: load_program(kinds[name], path) for name, path in paths.items()})

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, step in vars(self).items():
            save_program(step, folder / f"{name}.json")
