"""Says how well a cost model's constants fit the plans in its rungs' timings.csv, and fits them again. Needs no GPU.

    python -m scripts.fit_costs LADDER/RUNG [LADDER/RUNG ...]

Name all the rungs that share the constants. The ladder's survey.py has the model, and time_plans.py makes the timings.
Take the new constants only where they also choose better on the shapes that were held out.
"""

import argparse
from dataclasses import asdict, replace
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from scripts.stand_in import REPOSITORY

SOFTNESS = 0.015  # Plans whose costs are this close share the choice, which makes its loss smooth.
MEAN_WEIGHT = 0.1  # of the mean loss against the squared one, which stands for the worst shapes
FIXED = {"value_bytes"}  # fields that are no constants to fit
FOLDS = 3


class Timings:
    """Every plan of every shape in one row. A shape's plans start at `firsts`."""

    def __init__(self, survey: Any, table: pd.DataFrame) -> None:
        self.predict = survey.predictor(table.to_dict("records"))
        self.logs = np.log(table["microseconds"].to_numpy())
        self.counts = table.groupby("shape", sort=False).size().to_numpy()
        self.firsts = np.cumsum(self.counts) - self.counts

    def spread(self, reduction: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Each plan gets what `reduction` makes of its shape's values."""
        return np.repeat(reduction.reduceat(values, self.firsts), self.counts)

    def errors(self, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In logarithms: each plan's own, and that which its shape's plans share, which changes no choice."""
        shared = self.spread(np.add, predicted - self.logs) / np.repeat(self.counts, self.counts)
        return predicted - self.logs - shared, shared

    def loss(self, costs: Any) -> float:
        """The error in the plans' times relative to each other, and what the choice loses to the best plan."""
        predicted = np.log(self.predict(costs))
        own, shared = self.errors(predicted)
        chosen = np.exp((self.spread(np.minimum, predicted) - predicted) / SOFTNESS)
        lost = self.logs - self.spread(np.minimum, self.logs)
        choice = (chosen / self.spread(np.add, chosen) * lost * (MEAN_WEIGHT + lost)).sum() / len(self.counts)
        return float(np.mean(own**2) + 0.1 * np.mean(shared**2) + choice)

    def judged(self, costs: Any) -> tuple[np.ndarray, np.ndarray]:
        """In logarithms: what each shape's choice loses to its best plan, and each plan's own error."""
        predicted = np.log(self.predict(costs))
        chosen = self.firsts + [part.argmin() for part in np.split(predicted, self.firsts[1:])]
        return self.logs[chosen] - np.minimum.reduceat(self.logs, self.firsts), self.errors(predicted)[0]

    def fit(self, start: Any) -> Any:
        known = {name: value for name, value in asdict(start).items() if value and name not in FIXED}

        def costs(logs: np.ndarray) -> Any:
            return replace(start, **dict(zip(known, np.exp(logs), strict=True)))

        logs = np.log(list(known.values()))
        bounds = [(log - 3, log + 3) for log in logs]
        return costs(minimize(lambda logs: 1e3 * self.loss(costs(logs)), logs, bounds=bounds, tol=1e-4).x)


def load(rungs: list[str]) -> tuple[Any, Any, pd.DataFrame]:
    """The ladder's survey, the rungs' constants, and their timings with the shapes numbered through."""
    ladder, name = rungs[0].split("/")
    survey = import_module(f"kernels.{ladder}.survey")
    table = pd.concat(pd.read_csv(REPOSITORY / "kernels" / rung / "timings.csv").assign(rung=rung) for rung in rungs)
    table["shape"] = table.groupby(["rung", "shape"], sort=False).ngroup()
    return survey, survey.COSTS[name], table


def summary(lost: np.ndarray, errors: np.ndarray) -> str:
    mean, worst, off = np.expm1(lost.mean()), np.expm1(lost.max()), np.sqrt(np.mean(errors**2))
    return f"the choice loses {mean:.1%} to the best timed plan, at worst {worst:.1%}; times are off by {off:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rungs", nargs="+")
    survey, present, table = load(parser.parse_args().rungs)
    timings = Timings(survey, table)
    fitted = timings.fit(present)
    folds = (table["shape"] % FOLDS == fold for fold in range(FOLDS))
    held_out = [Timings(survey, table[out]).judged(Timings(survey, table[~out]).fit(present)) for out in folds]
    print(*(f"    {name}={value:.3g}," for name, value in asdict(fitted).items() if value), sep="\n")
    print(f"{len(table)} plans on {len(timings.counts)} shapes")
    print(f"present:  {summary(*timings.judged(present))}")
    print(f"fitted:   {summary(*timings.judged(fitted))}")
    print(f"held out: {summary(*map(np.concatenate, zip(*held_out, strict=True)))}")


if __name__ == "__main__":
    main()
