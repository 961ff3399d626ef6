"""Count the failures and second runs among many handshakes of a healthy environment with itself.

python scripts/handshakes.py PYTHON [COUNT]
"""

import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from stackshake.probing.prober import Prober
from stackshake.probing.values import InstalledStack, ProbeOptions
from stackshake.results.model import Hardware
from stackshake.runtimes.host import HostEnvironment


def main(python: str, count: str = "2000") -> int:
    stack = InstalledStack("host", "", HostEnvironment(python))
    with Prober(Hardware(), ProbeOptions(only=("gloo",))) as prober, ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(lambda _: prober.pair(stack, stack), range(int(count))))
    faults = Counter(
        text for each in outcomes for text in (each.notes if each.verdict == "partial" else [each.detail])
    )
    torch = outcomes[0].versions["server"]["torch"]
    print(f"torch {torch}: {len(outcomes)} handshakes, {faults.total()} failed or ran twice")
    for text, times in faults.most_common():
        print(f"{times}: {text}")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
