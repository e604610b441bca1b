"""The batched transformers loop as a CPU peer."""

import torch
from transformers import AutoModelForCausalLM

from bench.batched_loop import BatchedLoop
from bench.lockstep import Peer


class Transformers(BatchedLoop, Peer):
    def __init__(self, model, threads, dtype):
        Peer.__init__(self, model, threads)
        BatchedLoop.__init__(self, AutoModelForCausalLM.from_pretrained(model, dtype=getattr(torch, dtype)).eval())
