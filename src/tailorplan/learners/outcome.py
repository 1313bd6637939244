"""What a trial of the candidates showed."""

from dataclasses import dataclass, replace
from math import inf, isfinite, isnan

from tailorplan._runtime.display import Displayed, Sheet, Table, number
from tailorplan.data.tags import saveable

NO_EVIDENCE = "There is no evidence of a gain over what practice usually does."


@saveable("candidate")
@dataclass(frozen=True)
class Candidate:
    """One learner that `fit` tried.

    Attributes:
        name: As `learner=` takes it.
        gain: What its own policy gained for each case over logged practice, on held-out episodes. Higher is
            better, also for costs. It is NaN where the log was too short to hold any out.
        error: The gain's standard error.
        weight: Its part in the policy, from 0 to 1.
    """

    name: str
    gain: float
    error: float
    weight: float


@saveable("trial")
@dataclass(frozen=True, repr=False)
class Outcome(Displayed):
    """The gain is that of the ensemble, under its caution. Shares are of the log's decisions."""

    candidates: tuple[Candidate, ...]
    gain: float
    error: float
    evident: bool  # the gain is beyond chance
    departs: float  # from practice's likeliest action
    restrained: float  # the ensemble alone would have chosen otherwise

    @property
    def weights(self) -> dict[str, float]:
        return {each.name: each.weight for each in self.candidates}

    def with_noise(self, error: float) -> "Outcome":
        """Given a standard error that the trial did not see. It is not kept, since it may be one case's."""
        if error <= self.error:
            return self
        candidates = tuple(replace(each, error=inf) for each in self.candidates)
        return replace(self, candidates=candidates, error=inf, evident=self.evident and self.gain > 2 * error)

    def sheet(self) -> Sheet:
        return Sheet("The learners that were tried:", self.parts)

    @property
    def parts(self) -> list[str | Table]:
        rows = [(each.name, _gain(each.gain, each.error), f"{each.weight:.0%}") for each in self.candidates]
        departure = (
            f"The policy departs from practice's usual action in {self.departs:.0%} of the log's decisions."
        )
        if self.restrained >= 0.005:
            departure += f" In {self.restrained:.0%} more, it holds back for lack of evidence."
        return [Table(("Learner", "Against practice, held out", "Weight"), rows), departure, self.verdict]

    @property
    def verdict(self) -> str:
        if isnan(self.gain):
            return f"{NO_EVIDENCE} The log is too short to hold episodes out."
        if not self.evident:
            return NO_EVIDENCE
        return (
            f"Held-out episodes point to a gain over practice, of roughly {number(self.gain, 2)} per case. "
            "For an interval and a verdict, use `cross_validate` (tailorplan evaluate)."
        )


class Tried:
    """A report that may hold the `Outcome` of a trial."""

    outcome: Outcome | None

    @property
    def candidates(self) -> tuple[Candidate, ...]:
        """Each learner that was tried."""
        return self.outcome.candidates if self.outcome else ()


def _gain(value: float, error: float) -> str:
    """In words, since a sign would mean the opposite for a cost."""
    if not isfinite(error):
        return "cannot tell"
    return f"{'better' if value >= 0 else 'worse'} by {number(abs(value), 2)} ± {number(2 * error, 2)}"
