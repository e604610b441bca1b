"""llama.cpp's batch API, with each objective prompt computed once and copied between sequences."""

import ctypes
import itertools
import tempfile

import llama_cpp as llama
import numpy as np
import torch

from bench.lockstep import LOG_ALPHA, Peer, draw
from bench.workload import tokens_per_second
from counterpoint.prepare.rule_choice import joined
from support.export_gguf import export

_BATCH = 2048
_quiet = llama.llama_log_callback(lambda *_: None)


class LlamaCpp(Peer):
    def __init__(self, model, threads, weight_format):
        super().__init__(model, threads)
        llama.llama_log_set(_quiet, ctypes.c_void_p())
        llama.llama_backend_init()
        with tempfile.NamedTemporaryFile(suffix=".gguf") as file:
            export(model, file.name, weight_format)
            self.model = llama.llama_model_load_from_file(file.name.encode(), llama.llama_model_default_params())
        self.vocab_size = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self.model))
        self.threads, self.session = threads, None
        self.batch = llama.llama_batch_init(_BATCH, 0, 1)

    def tune(self, tasks):
        """Which attention and which cache layout are faster depends on the load, so try all four."""
        speeds = {}
        for choice in itertools.product([False, True], repeat=2):
            self._open(tasks, *choice)
            speeds[choice] = tokens_per_second(self.run(tasks))
        flash, unified = max(speeds, key=speeds.get)
        self._open(tasks, flash, unified)
        return f"flash attention {'on' if flash else 'off'}, {'one cache' if unified else 'a cache per sequence'}"

    def _open(self, tasks, flash, unified):
        contexts = [context for task in tasks for context in self.contexts(task)]
        # Two messages that differ from their first token show where each context stops being the prompt's alone.
        twins = [[{"role": "user", "content": text}] for text in "AB"]
        self.prefixes = []
        for prompt in dict.fromkeys(prompt for task in tasks for prompt in self.system_prompts(task)):
            pairs = zip(*(self.context(prompt, twin) for twin in twins), strict=True)
            self.prefixes.append([a for a, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)])

        settings = llama.llama_context_default_params()
        self.rows = len(contexts)
        settings.n_seq_max = self.rows + len(self.prefixes)
        settings.n_ctx = settings.n_seq_max * (max(map(len, contexts)) + tasks[0].tokens + 8)
        settings.n_batch, settings.n_threads, settings.n_threads_batch = _BATCH, self.threads, self.threads
        settings.flash_attn_type, settings.kv_unified = int(flash), unified
        if self.session:
            llama.llama_free(self.session)
        self.session = llama.llama_init_from_model(self.model, settings)
        self.memory = llama.llama_get_memory(self.session)
        for index, prefix in enumerate(self.prefixes):
            self._decode([(token, position, self.rows + index) for position, token in enumerate(prefix)], logits=False)

    def start(self, contexts):
        for sequence in range(self.rows):
            llama.llama_memory_seq_rm(self.memory, sequence, -1, -1)
        pending = []
        for sequence, context in enumerate(contexts):
            index, prefix = next(each for each in enumerate(self.prefixes) if context[: len(each[1])] == each[1])
            llama.llama_memory_seq_cp(self.memory, self.rows + index, sequence, -1, -1)
            pending += [(context[position], position, sequence) for position in range(len(prefix), len(context) - 1)]
        for first in range(0, len(pending), _BATCH):
            self._decode(pending[first : first + _BATCH], logits=False)
        self.lengths = [len(context) - 1 for context in contexts]
        return self.advance(torch.tensor([context[-1] for context in contexts]))

    def advance(self, tokens):
        self._decode(list(zip(tokens.tolist(), self.lengths, itertools.count())), logits=True)
        self.lengths = [length + 1 for length in self.lengths]
        shape = (len(tokens), self.vocab_size)
        return torch.from_numpy(np.ctypeslib.as_array(llama.llama_get_logits(self.session), shape))

    def _decode(self, entries, logits):
        batch = self.batch
        batch.n_tokens = len(entries)
        for index, (token, position, sequence) in enumerate(entries):
            batch.token[index], batch.pos[index], batch.logits[index] = token, position, logits
            batch.n_seq_id[index], batch.seq_id[index][0] = 1, sequence
        if status := llama.llama_decode(self.session, batch):
            raise RuntimeError(f"llama_decode returned {status}")


class SystemPromptOnLlamaCpp(LlamaCpp):
    """What a user would do instead: one context, whose system prompt holds the experts' and is already cached."""

    def system_prompts(self, task):
        return [joined(self.objectives[name].expert for name in task.preference)]

    def sampler(self, task):
        return _sample_with_min_p


def _sample_with_min_p(logits):
    row = logits[0].numpy()
    ids = torch.from_numpy(np.flatnonzero(row >= row.max() + LOG_ALPHA))
    return draw(ids, logits[0, ids].softmax(0))
