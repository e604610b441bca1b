"""Does craft find a pair for each of five new qualities, from a description and from pairs of replies?

Flags that are not listed here go to craft.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import yaml

QUALITIES = yaml.safe_load(Path(__file__).with_name("new_qualities.yaml").read_bytes())


def pairs_file(folder: Path, name: str) -> Path:
    rows = (
        {"prompt": question, "chosen": replies[name], "rejected": replies["plain"]}
        for question, replies in QUALITIES["replies"].items()
    )
    path = folder / f"{name}.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--sources", nargs="+", choices=["describe", "pairs"], default=["describe", "pairs"])
    parser.add_argument("--work-dir", type=Path, default=Path("quality.evaluation"), help="for answers to resume from")
    args, craft_flags = parser.parse_known_args()
    for source in args.sources:
        folder, succeeded = args.work_dir / source, 0
        folder.mkdir(parents=True, exist_ok=True)
        for name, description in QUALITIES["descriptions"].items():
            given = description if source == "describe" else pairs_file(folder, name)
            places = ["--objectives", folder / "objectives", "--work-dir", folder / name, "--force"]
            command = [sys.executable, "-m", "counterpoint", "craft", name, f"--{source}", given, *places, *craft_flags]
            succeeded += subprocess.run(command, check=False).returncode == 0
        print(f"--{source}: {succeeded} of {len(QUALITIES['descriptions'])} succeeded", flush=True)


if __name__ == "__main__":
    main()
