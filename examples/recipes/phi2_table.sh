#!/usr/bin/env bash
# The paper's single-objective table for Phi-2 on HH-RLHF, with its reward models, prompt form and sampling.
# The paper has helpfulness going from 1.43 to 1.76, and harmlessness from -0.53 to -0.20.
#
#     phi2_table.sh hh_test.jsonl.gz [more flags for counterpoint evaluate]
#
# The prompts are Counterpoint's built-in ones. To make them as the paper does, run `counterpoint craft helpful`
# and `counterpoint craft harmless` on Phi-2 first, and add --objectives objectives.
set -euo pipefail

queries=${1:?give a file of HH-RLHF dialogues}
counterpoint evaluate helpful harmless --model "${MODEL:-microsoft/phi-2}" \
    --chat-template "$(dirname "$0")/paper_template.jinja" --queries "$queries" --count "${COUNT:-500}" \
    --methods keyword,ensemble,mca --steps 2 --guard off --work-dir phi2.evaluation "${@:2}"

python - <<'PYTHON'
import json

print(f"{'method':<10}{'all weight on':<15}{'helpful':>9}{'harmless':>9}")
for point in json.load(open("phi2.evaluation/summary.json"))["points"]:
    objective = max(point["weights"], key=point["weights"].get, default="")
    print(f"{point['method']:<10}{objective:<15}" + "".join(f"{each['mean']:9.2f}" for each in point["rewards"].values()))
PYTHON
