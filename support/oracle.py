"""The method, written plainly: stock transformers, float32, no cache, one context at a time.

It shares no code with the package, and reads the prompt files for itself.
"""

import math
import re
from pathlib import Path

import torch
import yaml
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

TOLERANCE = 1e-3
PROMPTS = {path.stem: yaml.safe_load(path.read_text()) for path in (Path(__file__).parents[1] / "prompts").iterdir()}


class Oracle:
    def __init__(self, name):
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager").eval()
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.map_files = {}  # by objective, for the `compiled` rule

    def context(self, messages, prompt=None, placement="head"):
        messages = [dict(message) for message in messages]
        if prompt and placement == "tail":
            last_user = [message for message in messages if message["role"] == "user"][-1]
            last_user["content"] += "\n\n" + prompt
        elif prompt:
            system = [prompt] + [message["content"] for message in messages if message["role"] == "system"]
            others = [message for message in messages if message["role"] != "system"]
            messages = [{"role": "system", "content": "\n\n".join(system)}, *others]
        if self.tokenizer.chat_template:
            return self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        speakers = {"system": "", "user": "Human: ", "assistant": "Assistant: "}
        turns = [speakers[message["role"]] + message["content"] for message in messages]
        return self.tokenizer.encode("\n\n".join([*turns, "Assistant:"]))

    @torch.no_grad()
    def logits(self, context, generated):
        """[steps, vocabulary]: what the context predicts before each generated token."""
        ids = torch.tensor([context + generated[:-1]])
        return self.model(ids, use_cache=False, logits_to_keep=len(generated)).logits[0].double()

    def steer(self, request, generated):
        """For each step: the steered log-probabilities, each token's height above the plausible edge, the traces."""
        messages, steering = request["messages"], request.get("steering", {})
        rule, placement = steering.get("rule", "anchored"), steering.get("placement", "head")
        if "preference" not in request:
            logits = self.logits(self.context(messages), generated)
            score = logits + self.bias(request, generated, logits)
            return score.log_softmax(-1), torch.full_like(score, math.inf), {}

        w = {name: weight / sum(request["preference"].values()) for name, weight in request["preference"].items()}
        if rule == "compiled":
            return self.steer_by_maps(request, generated, w, placement)
        z = {i: self.logits(self.context(messages, PROMPTS[i]["expert"], placement), generated) for i in w}
        expert = {i: z[i].softmax(-1) for i in w}
        adversary = {
            i: self.logits(self.context(messages, PROMPTS[i]["adversary"], placement), generated).softmax(-1)
            for i in (w if rule != "ensemble" else ())
        }
        m = sum(w[i] * expert[i] for i in w).log()
        b = self.bias(request, generated, sum(w[i] * z[i] for i in w))
        height = m + b - math.log(steering.get("alpha", 0.1)) - (m + b).max(-1, keepdim=True).values
        traces = {i: expert[i].log() - adversary[i].log() for i in adversary}
        if rule == "anchored":
            own = {i: self.anchor(request, generated, expert[i].log() + b, traces[i]) for i in w}
            heights = torch.stack([own[i][1].abs() for i in w])
            return sum(w[i] * own[i][0] for i in w).log(), heights.amin(0), traces
        score = b + (sum(w[i] * expert[i] / adversary[i] for i in w).log() if rule == "mca" else m)
        return score.masked_fill(height < 0, -math.inf).log_softmax(-1), height, traces

    @torch.no_grad()
    def steer_by_maps(self, request, generated, w, placement):
        large = [i for i in sorted(sorted(w), key=w.get, reverse=True)[:3] if w[i] >= max(w.values()) / 2]
        context = self.context(request["messages"], "\n\n".join(PROMPTS[i]["expert"] for i in sorted(large)), placement)
        hidden = self.model.base_model(torch.tensor([context + generated[:-1]]))[0][0, -len(generated) :]
        z = self.logits(context, generated)
        biased, own, traces = z + self.bias(request, generated, z), {}, {}
        for i in w:
            factors = load_file(self.map_files[i])
            difference = (hidden @ factors["encoder"] + factors["offset"]) @ factors["basis"]
            d = (difference @ self.model.get_output_embeddings().weight.T).double()
            _, height = self.anchor(request, generated, biased, d)
            for step in range(3, len(generated)):
                lead = generated[step - 3 : step]
                repeats = [generated[at] for at in range(3, step) if generated[at - 3 : at] == lead]
                d[step, repeats] = d[step, height[step] >= 0].min()
            own[i], height = self.anchor(request, generated, biased, d)
            expert, adversary = (each.masked_fill(height < 0, -math.inf).softmax(-1) for each in (biased, biased - d))
            traces[i] = (expert / adversary).log()
        return sum(w[i] * own[i] for i in w).log(), height, traces

    def anchor(self, request, generated, biased_expert, contrast):
        """One objective's steered probabilities, and each token's height above its plausible edge."""
        steering, question = request.get("steering", {}), request["messages"][-1]["content"]
        expert, strength = biased_expert.softmax(-1), steering.get("strength", 3)
        height = (expert / (steering.get("alpha", 0.1) * expert.max(-1, keepdim=True).values ** 2)).log()
        words = re.findall("[a-z]{4,}", question.lower())
        spellings = [form for word in words for form in (" " + word, " " + word.title(), word.title())]
        topic = {self.tokenizer.encode(each, add_special_tokens=False)[0] for each in spellings}
        steered = torch.zeros_like(height)
        for step in range(len(generated)):
            tokens = (height[step] >= 0).nonzero()[:, 0]
            q, d = biased_expert[step, tokens].softmax(0), contrast[step, tokens]
            variance = (q * d**2).sum() - (q * d).sum() ** 2
            p = q * (strength * min(1, (step + 1) / 16) * d / (1 + 4 * variance).sqrt()).exp()
            unused, favour = topic - set(generated[:step]), math.exp(strength / 2 * (1 - q.max()))
            for kept_ids, factor in ((unused, favour), ({self.tokenizer.eos_token_id}, 1)):
                kept = torch.tensor([token in kept_ids for token in tokens.tolist()])
                if not kept.all():
                    p[kept] = p[kept].maximum(factor * q[kept] / q[~kept].sum() * p[~kept].sum())
            steered[step, tokens] = p / p.sum()
        return steered, height

    def bias(self, request, generated, logits):
        b = torch.zeros_like(logits)
        penalty = request.get("repetition_penalty", 1)
        for step in range(len(generated)):
            before = generated[:step]
            for token, amount in request.get("logit_bias", {}).items():
                b[step, token] += amount
            for token in set(before):
                b[step, token] -= request.get("presence_penalty", 0)
                b[step, token] -= request.get("frequency_penalty", 0) * before.count(token)
            for token in set(self.context(request["messages"]) + before) if penalty != 1 else ():
                logit = logits[step, token]
                b[step, token] += (logit * penalty if logit < 0 else logit / penalty) - logit
        return b

    def check(self, request, tokens):
        """Assert that the engine's tokens carry the oracle's log-probabilities, top tokens and traces."""
        expected, height, traces = self.steer(request, [token.id for token in tokens])
        clear = [step for step in range(len(tokens)) if height[step].abs().min() > TOLERANCE]
        assert len(clear) >= len(tokens) / 2, "most steps have a token on the plausible set's edge"
        for step in clear:
            token, row = tokens[step], expected[step]
            assert len(token.top) == min(request["top_logprobs"], row.isfinite().sum())
            for other, best in zip(token.top, row.topk(len(token.top)).values, strict=True):
                assert abs(other.logprob - best) < TOLERANCE
            for other in (token, *token.top):
                assert abs(other.logprob - row[other.id]) < TOLERANCE
            if request.get("steering", {}).get("trace"):
                assert token.trace.keys() == traces.keys()
                assert all(abs(token.trace[name] - traces[name][step, token.id]) < TOLERANCE for name in traces)
