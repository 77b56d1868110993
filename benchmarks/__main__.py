"""`./run bench [NAME]… [--json]`. Exits non-zero on a wrong result, never on a slow one."""

import argparse
import importlib
import json
import os
import sys
import traceback
from dataclasses import asdict
from pathlib import Path

# Before numpy loads: one core for both sides, each on the BLAS kernel that suits the CPU.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"):
    os.environ[variable] = "1"
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)


def main() -> int:
    from benchmarks.harness import NoData

    modules = Path(__file__).parent.glob("*.py")
    known = sorted(path.stem for path in modules if "\ndef measure(" in path.read_text())
    parser = argparse.ArgumentParser(prog="./run bench")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)}, or the start of some")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    chosen = [name for name in known if name.startswith(tuple(arguments.names or [""]))]
    if not chosen:
        parser.error(f"choose from {', '.join(known)}")
    rows, wrong = [], False
    table = sys.stderr if arguments.json else sys.stdout
    print("| Measure | nightmill | Peer | Target | Met |\n|---|---|---|---|---|", file=table)
    for name in chosen:
        try:
            for row in importlib.import_module(f"benchmarks.{name}").measure():
                rows.append({"benchmark": name, **asdict(row)})
                met = "" if row.met is None else "yes" if row.met else "**missed**"
                cells = (row.measure, row.ours, row.peer, row.target, met)
                print(f"| {' | '.join(cells)} |", file=table, flush=True)
        except NoData as reason:
            print(f"{name}: skipped the rest, as {reason}", file=sys.stderr)
        except Exception:
            traceback.print_exc()
            wrong = True
    if arguments.json:
        print(json.dumps(rows, ensure_ascii=False, indent=2, default=bool))
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
