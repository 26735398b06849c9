"""Leaks in released libraries, found from the claim and the relation alone, and their controls.

Rows whose library version is not installed are skipped; install it and run again.
"""

import argparse
from importlib import metadata

import library_calls
from markdown_table import print_table

import dpaudit
from dpaudit import L1, AddRemove, ApproxDP, Local, PureDP, Replace
from dpaudit.result.words import summary


def threshold_claim():
    return ApproxDP(*library_calls.opendp(str).map(1))


ONE, INTEGER, UP_TO_4 = L1(size=1), L1(size=1, integers=True), Local(domain=(1, 4), integers=True)
LETTERS = AddRemove(values=["a", "b", "c"])
IBM = "diffprivlib", "0.6.6"
# The library, the call, whether it leaks, the claim and the neighbours.
ROWS = [
    (IBM, "ibm_laplace", True, PureDP(1), ONE),
    (IBM, "ibm_linear_regression", True, PureDP(1), Replace(fields=[(0, 1), (0, 1)])),
    (IBM, "ibm_logistic_regression", True, PureDP(1), Replace(fields=[(0, 1), [0, 1, 2]])),
    (IBM, "ibm_median", True, PureDP(1), Replace()),
    (IBM, "ibm_mean", True, PureDP(1), Replace(domain=(0, 10))),
    (("pure-ldp", "1.1.2"), "unary_encoding", True, PureDP(0.5), UP_TO_4),
    (("opendp", "0.16.0"), "opendp_threshold", True, threshold_claim, LETTERS),
    (("opendp", "0.14.1"), "opendp_integer", True, PureDP(2 / 3), INTEGER),
    (("opendp", "0.16.0"), "opendp_float", False, PureDP(1), ONE),
    (("opendp", "0.14.2"), "opendp_integer", False, PureDP(2 / 3), INTEGER),
    (("pure-ldp", "1.2.0"), "unary_encoding", False, PureDP(0.5), UP_TO_4),
    (("python-dp", "1.1.5"), "google_sum", False, PureDP(1), AddRemove(finite=True)),
    (IBM, "ibm_geometric", False, PureDP(1), INTEGER),
    (IBM, "ibm_binary", False, PureDP(1), Local(values=["no", "yes"])),
]  # fmt: skip


def installed(library):
    try:
        return metadata.version(library[0]) == library[1]
    except metadata.PackageNotFoundError:
        return False


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="Names of calls.")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=float)
    options = parser.parse_args()
    table = []
    for library, call, leaks, claim, neighbors in ROWS:
        if installed(library) and call in (options.only or [call]):
            target = f"{library_calls.__file__}:{call}"
            result = dpaudit.audit(
                target, claim=claim, neighbors=neighbors, seed=options.seed, runs=options.runs
            )
            print(summary(result), end="\n\n", flush=True)
            kinds = ", ".join(finding.kind for finding in result.findings if finding.violated)
            right = result.verdict == ("violated" if leaks else "no_violation_found")
            table.append(
                (
                    " ".join(library),
                    call,
                    result.claim,
                    f"{result.runs:,}",
                    f"{result.epsilon_lower:.2f}",
                    kinds or result.verdict,
                    "yes" if right else "NO",
                )
            )
    print_table(("library", "call", "claim", "runs", "certified ε", "found", "as expected"), table)
