"""How much work one step takes on."""

from dataclasses import dataclass, replace

LEAST_STEP_TOKENS = 16


@dataclass(frozen=True)
class Budget:
    contexts: int  # running at once
    busy_tokens: int  # prompt tokens in a step that streams are waiting on
    idle_tokens: int  # and in one that none are
    doubling_depth: int  # the position at which attention makes a token cost twice what the first does
    chunks_prompts: bool = True  # if not, a prompt that is begun is computed whole

    def halved(self, contexts: int, prefill_len: int) -> "Budget":
        """Half of a step that ran these contexts and prompt tokens."""
        tokens = max(LEAST_STEP_TOKENS, min(prefill_len, self.idle_tokens) // 2) if prefill_len else self.idle_tokens
        busy_tokens = min(tokens, self.busy_tokens)
        return replace(self, contexts=max(1, contexts // 2), busy_tokens=busy_tokens, idle_tokens=tokens)

    def doubled(self, most: "Budget") -> "Budget":
        return replace(
            self,
            contexts=min(2 * self.contexts, most.contexts),
            busy_tokens=min(2 * self.busy_tokens, most.busy_tokens),
            idle_tokens=min(2 * self.idle_tokens, most.idle_tokens),
        )
