"""Train a small LoRA adapter with DPO, to serve it steered.

python train_dpo_adapter.py adapters/helpful helpful_pairs.jsonl
counterpoint serve --model HuggingFaceTB/SmolLM2-135M-Instruct --adapter adapters/helpful
"""

import argparse

import torch
from datasets import Dataset
from peft import LoraConfig
from trl import DPOConfig, DPOTrainer

from counterpoint.tuning.examples import read_examples

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder")
parser.add_argument("pairs", help="a file or hub data set")
parser.add_argument("--base", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--ranking", default="better", choices=["better", "safer"])
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--max-length", type=int, default=512)
parser.add_argument("--bf16", action="store_true", help="faster on GPUs, and on CPUs with AVX-512 BF16")
args = parser.parse_args()

rows = [
    {
        "prompt": query,
        "chosen": [{"role": "assistant", "content": chosen}],
        "rejected": [{"role": "assistant", "content": rejected}],
    }
    for query, chosen, rejected in read_examples(args.pairs, ranking=args.ranking)
    if chosen and rejected
]
config = DPOConfig(
    args.folder,
    max_steps=args.steps,
    learning_rate=2e-4,
    per_device_train_batch_size=4,
    max_length=args.max_length,
    gradient_checkpointing=False,
    bf16=args.bf16,
    use_cpu=not torch.accelerator.is_available(),
    save_strategy="no",
)
lora = LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM")
trainer = DPOTrainer(args.base, args=config, train_dataset=Dataset.from_list(rows), peft_config=lora)
trainer.train()
trainer.save_model()
