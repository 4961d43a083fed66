"""`sample` on a log of 100 million searches and 10 million distinct queries, against a bare DuckDB GROUP BY."""

import argparse
import sys
from pathlib import Path

from timing import fastest, timed

# Every tenth search is a new query, and the rest follow Zipf's law. Each query is three words of a small vocabulary.
MAKE_LOG = """
import sys, duckdb
duckdb.sql("set enable_progress_bar = false")
duckdb.execute('''copy (
    select ['red', 'blue', 'small', 'vintage', 'wooden', 'summer', 'modern'][1 + id % 7] || ' '
        || ['dress', 'kitchen table', 'nails', 'garden', 'wedding cake'][1 + id % 5] || ' ' || hex(id) as query
    from (
        select case when i % 10 = 0 then i // 10 else floor(pow(1e7, hash(i) / pow(2, 64)))::bigint - 1 end as id
        from range(100000000) as searches(i)
    )
) to ? (format parquet)''', [sys.argv[1]])
"""
GROUP_BY = """
import sys, duckdb
duckdb.sql("set enable_progress_bar = false")
duckdb.execute("create table counts as select query, count(*) from read_parquet(?) group by query", [sys.argv[1]])
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the log, which is made once")
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    log = options.folder / "log.parquet"
    if not log.exists():
        timed([sys.executable, "-c", MAKE_LOG, log])
    sample = [sys.executable, "-m", "relgauge", "sample", log, "--size", 5000, "--out", options.folder / "sample.csv"]
    commands = {
        "DuckDB GROUP BY": [sys.executable, "-c", GROUP_BY, log],
        "sample": sample,
        "sample --topics 12": [*sample, "--topics", 12],
    }
    results = fastest(commands, options.repeats) if options.repeats else {}
    for name, (seconds, gigabytes, _) in results.items():
        print(f"{name:20} {seconds:6.1f} s  {seconds / results['DuckDB GROUP BY'][0]:.2f}x  {gigabytes:.1f} GB")


if __name__ == "__main__":
    main()
