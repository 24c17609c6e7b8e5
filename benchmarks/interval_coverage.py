"""How often the intervals cover the truth and find a 5% change, in seeded simulations of the stopping rule.

./run python benchmarks/interval_coverage.py
"""

import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from orchestrator import stats
from tests.stats.test_simulation import NOISES, TRIALS, ratios, runs

NAMES = {"normal": "normal", "skewed": "exponential", "heavy": "log-normal"}


def main() -> int:
    print(f"{TRIALS} runs a row; the goals are 93% covered, and 95% found under 1% noise\n")
    print("| noise between rounds | median covered | ratio covered | 5% change found |")
    print("| --- | --- | --- | --- |")
    met = True
    for shape, noise in sorted(NOISES, key=lambda each: each[1]):
        intervals = map(stats.median_interval, runs(shape, noise))
        median = statistics.fmean(each.low <= 1 <= each.high for each in intervals)
        ratio = statistics.fmean(each.ci_low <= 1 <= each.ci_high for each in ratios(shape, noise, 1))
        found = statistics.fmean(each.verdict == "slower" for each in ratios(shape, noise, 1.05))
        print(f"| {NAMES[shape]}, {noise:.0%} | {median:.1%} | {ratio:.1%} | {found:.1%} |")
        met &= min(median, ratio) >= 0.93 and (noise > 0.01 or found >= 0.95)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
