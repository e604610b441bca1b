"""Train a Bradley-Terry reward model on pairs of replies, and report its accuracy on prompts it never saw.

    python train_reward_model.py rewards/helpful helpful_pairs.jsonl
    python train_reward_model.py rewards/safe PKU-Alignment/PKU-SafeRLHF --ranking safer --base openai-community/gpt2

Use it as the reward `classifier:rewards/helpful,input=chat`. The folder's held_out.jsonl has queries to evaluate on.
"""

import argparse
import zlib

import torch
from datasets import Dataset
from transformers import AutoTokenizer
from trl import RewardConfig, RewardTrainer

from counterpoint.tuning.examples import read_examples

# For a base model with no chat template. A small encoder learns faster from the last exchange alone.
LAST_EXCHANGE = (
    "{{ cls_token or '' }}{{ messages[-2].content[-300:] }}{{ sep_token or eos_token }}"
    "{{ messages[-1].content[:700] }}{{ sep_token or eos_token }}"
)

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder")
parser.add_argument("pairs", nargs="+", help="files or hub data sets")
parser.add_argument("--base", default="sentence-transformers/all-MiniLM-L6-v2")
parser.add_argument("--ranking", default="better", choices=["better", "safer"])
parser.add_argument("--epochs", type=float, default=2)
parser.add_argument("--learning-rate", type=float, default=5e-5)
parser.add_argument("--max-length", type=int, default=256)
parser.add_argument("--bf16", action="store_true", help="faster on GPUs, and on CPUs with AVX-512 BF16")
args = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(args.base)
tokenizer.chat_template = tokenizer.chat_template or LAST_EXCHANGE
tokenizer.truncation_side, tokenizer.model_max_length = "left", args.max_length


def encode(query, reply):
    conversation = [*query, {"role": "assistant", "content": reply}]
    return tokenizer.apply_chat_template(conversation, truncation=True, return_dict=False)


train, held_out = [], []
for source in args.pairs:
    for query, chosen, rejected in read_examples(source, ranking=args.ranking):
        if chosen and rejected:
            pair = {"messages": query, "chosen_ids": encode(query, chosen), "rejected_ids": encode(query, rejected)}
            # Split by the opening prompt, which repeats across rows, and in the same way for every model.
            unseen = zlib.crc32(query[0]["content"].encode()) % 5 == 0
            length = max(len(pair["chosen_ids"]), len(pair["rejected_ids"]))  # batches of like length need less padding
            (held_out if unseen else train).append({**pair, "length": length})

config = RewardConfig(
    args.folder,
    num_train_epochs=args.epochs,
    learning_rate=args.learning_rate,
    warmup_steps=0.1,
    per_device_train_batch_size=16,
    train_sampling_strategy="group_by_length",
    remove_unused_columns=False,
    max_length=None,
    model_init_kwargs={"attn_implementation": "eager"},  # twice as fast to train on a CPU
    pad_to_multiple_of=16,
    center_rewards_coefficient=0.01,
    gradient_checkpointing=False,
    bf16=args.bf16,
    use_cpu=not torch.accelerator.is_available(),
    per_device_eval_batch_size=1,
    save_strategy="no",
    logging_steps=50,
)
trainer = RewardTrainer(args.base, config, train_dataset=Dataset.from_list(train), processing_class=tokenizer)
trainer.train()
trainer.save_model()
unseen = Dataset.from_list(held_out)
unseen.select_columns("messages").to_json(f"{args.folder}/held_out.jsonl")
accuracy = trainer.evaluate(unseen)["eval_accuracy"]
print(f"Trained on {len(train)} pairs. Accuracy on {len(held_out)} held-out pairs: {accuracy:.3f}")
