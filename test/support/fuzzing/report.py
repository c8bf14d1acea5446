"""The fuzzer's options for pytest, and the summary of a run."""

from collections import Counter


def pytest_addoption(parser):
    # These have a few quick models of DeepSeek's families, in both precisions.
    parser.addoption("--fuzz", default="55:70", metavar="FIRST:END", help="The seeds of test/fuzz.")
    about = "May repeat, or be `all`. Default: those that this CPU runs, or with --card, cuda."
    parser.addoption("--fuzz-target", action="append", help=about)


def seeds_of(config):
    return range(*map(int, config.getoption("--fuzz").split(":")))


def command_for(build, config):
    card = " --card" * config.getoption("--card")
    return f"pytest test/fuzz -k seed_passes --fuzz {build.seed}:{build.seed + 1} --fuzz-target {build.target}{card}"


def pytest_terminal_summary(terminalreporter, config):
    """Tests leave their counts as properties, which also reach here from xdist's workers."""
    reports = [report for outcome in ("passed", "failed") for report in terminalreporter.stats.get(outcome, ())]
    ended = [(report, own) for report in reports if "fuzz_seed" in (own := dict(report.user_properties))]
    if not ended:
        return
    counts = sum((Counter(own.get("fuzz_counts")) for _, own in ended), Counter())
    compiles, cases = (sum(n for name, n in counts.items() if name.startswith(kind)) for kind in ("compiles", "cases"))
    terminalreporter.section(f"fuzzing: {cases:,} cases passed, on {compiles:,} compiles")
    for name, count in sorted(counts.items()):
        terminalreporter.line(f"{count:8,} {name}")
    for command in (own["fuzz_command"] for report, own in ended if report.failed):
        terminalreporter.line(f"To repeat a failure: {command}")
    if left := set(seeds := seeds_of(config)) - {own["fuzz_seed"] for _, own in ended}:
        terminalreporter.line(f"To go on: --fuzz {min(left)}:{seeds.stop}")
