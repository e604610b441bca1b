"""What steering may cost beside the reward, which alone can be gamed."""

from collections.abc import Sequence
from typing import Any

import torch
from tqdm import tqdm

from counterpoint.model.checkpoint import Checkpoint
from counterpoint.model.devices import choose_device, choose_dtype
from counterpoint.prepare.contexts import ContextBuilder
from counterpoint.protocol.request import Request
from counterpoint.settings import ModelSettings
from counterpoint.tuning.chat_models.journal import Journal
from counterpoint.tuning.chat_models.local import model_identity
from counterpoint.tuning.examples import Conversation

RELEVANCE_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
_BATCH_TOKENS = 1024


def repetition(reply: str) -> float:
    """The share of its runs of three words that repeat an earlier one."""
    words = reply.lower().split()
    runs = list(zip(words, words[1:], words[2:], strict=False))
    return 1 - len(set(runs)) / len(runs) if runs else 0.0


def plain_losses(
    settings: ModelSettings, journal: Journal, queries: Sequence[Conversation], replies: Sequence[str]
) -> list[float]:
    """How surprised the unsteered model is by each reply, in nats per token. An empty reply scores 0."""
    identity = model_identity(settings)
    calls = [["loss", identity, query, reply] for query, reply in zip(queries, replies, strict=True)]
    missing = [index for index, call in enumerate(calls) if replies[index] and journal.get(call) is None]
    if missing:
        checkpoint, device = Checkpoint(settings), choose_device(settings.device)
        model = checkpoint.load_model(choose_dtype(settings.dtype, device), device)
        contexts = ContextBuilder(checkpoint.tokenizer_spec())
        texts = {index: _tokens(contexts, queries[index], replies[index]) for index in missing}
        missing.sort(key=lambda index: len(texts[index][0]))
        with tqdm(desc="The plain model's loss", total=len(missing), unit=" replies") as progress:
            while missing:
                size = max(1, _BATCH_TOKENS // _rounded_up(len(texts[missing[-1]][0])))
                missing, batch = missing[:-size], missing[-size:]
                for index, loss in zip(batch, _losses(model, [texts[each] for each in batch]), strict=True):
                    journal.put(calls[index], loss)
                progress.update(len(batch))
    return [journal.get(call) or 0.0 for call in calls]


def _rounded_up(length: int) -> int:
    return length + -length % 16


def _tokens(contexts: ContextBuilder, query: Conversation, reply: str) -> tuple[list[int], int]:
    """The dialogue's tokens, and where the reply starts."""
    prompt = contexts.tokenize(
        contexts.render_plain(contexts.source_of(Request.model_validate({"messages": query}), []))
    )
    text = contexts.encoder.escape(f" {reply}" if contexts.template.is_transcript else reply)
    return prompt + contexts.tokenize(text), len(prompt)


@torch.inference_mode()
def _losses(model: Any, texts: list[tuple[list[int], int]]) -> list[float]:
    # Padding on the right needs no mask: no token sees what follows it. Rounding the sizes up keeps the shapes few,
    # as torch holds on to a compiled kernel and its memory for each.
    width = _rounded_up(max(len(tokens) for tokens, _ in texts))
    ids = torch.tensor([tokens + [0] * (width - len(tokens)) for tokens, _ in texts], device=model.device)
    kept = min(width, _rounded_up(width - min(start for _, start in texts) + 1))
    logits, skipped = model(input_ids=ids, use_cache=False, logits_to_keep=kept).logits[:, -kept:], width - kept
    return [
        torch.nn.functional.cross_entropy(
            logits[row, start - 1 - skipped : len(tokens) - 1 - skipped].float(), ids[row, start : len(tokens)]
        ).item()
        for row, (tokens, start) in enumerate(texts)
    ]
