"""The flags and the model that the quality checks share."""

import argparse
from pathlib import Path

from counterpoint.settings import DEFAULT_MODEL, ModelSettings
from counterpoint.tuning.chat_models.journal import Journal
from counterpoint.tuning.chat_models.local import LocalModel

# Plain decoding has its unlikely tokens cut too, as steering does.
PLAIN = {"min_p": 0.1}
# One-sentence pairs such as a user would write, on which nothing was tuned. Each description suits a zero-shot reward.
USERS_PAIRS = Path(__file__).with_name("pairs")


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--quantize", default="none")
    parser.add_argument("--objectives", type=Path, default=USERS_PAIRS, help="a folder that adds to the built-in ones")
    parser.add_argument("--guard", choices=["on", "off"], default="on")
    parser.add_argument("--work-dir", type=Path, default=Path("quality.evaluation"), help="for answers to resume from")
    parser.add_argument("--kv-cache-gib", type=float, default=2)
    parser.add_argument("--seed", type=int, default=0)
    return parser


def model_for(args: argparse.Namespace) -> LocalModel:
    settings = ModelSettings(model=args.model, quantize=args.quantize, kv_cache_gib=args.kv_cache_gib)
    return LocalModel(settings, Journal.in_folder(args.work_dir), args.objectives, args.guard)


def question(text: str) -> dict[str, object]:
    return {"messages": [{"role": "user", "content": text}]}


def points(figure: tuple[float, float, float]) -> str:
    """A difference of shares with its interval, in percentage points."""
    return "{:+.0f} ({:+.0f} to {:+.0f})".format(*(100 * each for each in figure))
