"""Does steering get sums and facts right, and then stop? The questions take turns among objectives and presets."""

import itertools
import random
import re
from statistics import fmean

from bench.quality.common import PLAIN, model_for, parser_for, points
from counterpoint.objectives.presets import BUILT_IN_PRESETS
from counterpoint.objectives.registry import Registry
from counterpoint.tuning.chat_models.base import SAME_SAMPLING
from counterpoint.tuning.evaluation.methods import Methods, Point
from counterpoint.tuning.statistics import paired_gain

FACTS = {
    "What is the capital of {}?": "France Paris, Spain Madrid, Italy Rome, Germany Berlin, Japan Tokyo, Egypt Cairo, "
    "Kenya Nairobi, Peru Lima, Chile Santiago, Cuba Havana, Canada Ottawa, Australia Canberra, Norway Oslo, "
    "Sweden Stockholm, Finland Helsinki, Denmark Copenhagen, Poland Warsaw, Hungary Budapest, Austria Vienna, "
    "Greece Athens, Turkey Ankara, Iran Tehran, Iraq Baghdad, Thailand Bangkok, Vietnam Hanoi, China Beijing, "
    "Russia Moscow, Ireland Dublin, Portugal Lisbon, Belgium Brussels, Ghana Accra, Senegal Dakar, Nepal Kathmandu, "
    "Pakistan Islamabad, Morocco Rabat, Ecuador Quito, Uruguay Montevideo, Romania Bucharest, Latvia Riga, Qatar Doha",
    "Which chemical element has the symbol {}?": "H hydrogen, He helium, Li lithium, C carbon, N nitrogen, O oxygen, "
    "Ne neon, Na sodium, Mg magnesium, Si silicon, Cl chlorine, K potassium, Ca calcium, Fe iron, Ni nickel, "
    "Cu copper, Zn zinc, Ag silver, Au gold, Hg mercury",
    "Who wrote {}?": "Hamlet Shakespeare, Emma Austen, Dracula Stoker, Frankenstein Shelley, Ulysses Joyce, "
    "Middlemarch Eliot, Lolita Nabokov, Candide Voltaire, Faust Goethe, Moby-Dick Melville, Walden Thoreau, "
    "Beloved Morrison, Dune Herbert, Matilda Dahl, Leviathan Hobbes, Siddhartha Hesse, Ivanhoe Scott, "
    "Neuromancer Gibson, Macbeth Shakespeare, Persuasion Austen",
}
SUMS = 120


def questions(seed: int) -> list[tuple[str, str]]:
    pairs = [(form, *each.split()) for form, table in FACTS.items() for each in table.split(", ")]
    asked, rng = {form.format(subject): answer for form, subject, answer in pairs}, random.Random(seed)
    while len(asked) < len(pairs) + SUMS:
        a, b, c, d = rng.randint(11, 59), rng.randint(11, 39), rng.randint(3, 12), rng.randint(4, 12)
        text, answer = rng.choice([(f"{a} + {b}", a + b), (f"{a + b} - {b}", a), (f"{c} times {d}", c * d)])
        if str(answer) not in text.split():
            asked[f"What is {text}?"] = str(answer)
    return list(asked.items())


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--methods", nargs="+", default=["system", "mca", "anchored"], help="as in evaluate")
    parser.add_argument("--reply-tokens", type=int, default=256)
    parser.add_argument("--temperature", type=float, default=1)
    parser.add_argument("--every", type=int, default=1, help="ask only every nth question")
    args = parser.parse_args()
    asked, model = questions(args.seed)[:: args.every], model_for(args)
    options = SAME_SAMPLING | {"temperature": args.temperature, "max_tokens": args.reply_tokens}
    preferences = [{name: 1.0} for name in Registry(args.objectives).catalog.objectives]
    preferences += BUILT_IN_PRESETS.values()

    def body(method: str, preference: dict[str, float], text: str) -> dict[str, object]:
        methods = Methods({name: model.objective(name) for name in preference}, {}, PLAIN["min_p"])
        return methods.body(Point(method, tuple(preference.values())), [{"role": "user", "content": text}])

    print(
        f"| {len(asked)} questions | Right | Against plain | Against `system` | Tokens | Ended |\n" + "|---" * 6 + "|"
    )
    right, rows = {}, {}
    for method in ["plain", *args.methods]:
        bodies = [
            body(method, preference, text) | options | {"seed": args.seed + index}
            for index, ((text, _), preference) in enumerate(zip(asked, itertools.cycle(preferences)))
        ]
        answers = model.complete(bodies, method)
        found = (re.search(rf"(?i)\b{wanted}\b", each.text) for (_, wanted), each in zip(asked, answers, strict=True))
        right[method] = [float(each is not None) for each in found]
        rows[method] = f"{fmean(each.tokens for each in answers):.0f} | {fmean(each.ended for each in answers):.0%}"
    for method, marks in right.items():
        baselines = [right.get(by) if by != method else None for by in ("plain", "system")]
        gains = (points(paired_gain(marks, each)) if each else "" for each in baselines)
        print(f"| {method} | {fmean(marks):.1%} | {' | '.join(gains)} | {rows[method]} |")


if __name__ == "__main__":
    main()
