"""Replies that are scripted rather than sampled, in each family's real chat template."""

import functools
import json
from typing import NamedTuple

from tokenizers import AddedToken, Tokenizer

from counterpoint.engine.generation import Generation
from counterpoint.protocol.reply import Reply
from counterpoint.protocol.step import ChoiceRows
from counterpoint.steering.sampler import SampledToken
from counterpoint.text.template import ChatTemplate, turn
from support.frontends import frontend_with
from support.templates import TEMPLATES


class Family(NamedTuple):
    name: str  # of its calls
    markers: str  # the special tokens that its real tokenizer has
    end_of_turn: str
    most_calls: int = 2  # that its template writes
    thinks: bool = True


_CHATML = "<think> </think> <tool_call> </tool_call>"
_GLM = f"{_CHATML} <arg_key> </arg_key> <arg_value> </arg_value> <|assistant|> <|user|>"
FAMILIES = {
    "qwen2_5": Family("hermes", "<tool_call> </tool_call>", "<|im_end|>", thinks=False),
    "qwen3": Family("hermes", _CHATML, "<|im_end|>"),
    "qwen3_coder": Family("qwen3-coder", "<tool_call> </tool_call>", "<|im_end|>", thinks=False),
    "qwen3_5_think": Family("qwen3-coder", _CHATML, "<|im_end|>"),
    "nemotron_3_nano": Family("qwen3-coder", _CHATML, "\n<|im_end|>"),
    "llama3_1": Family("llama3", "<|start_header_id|> <|end_header_id|> <|eot_id|>", "<|eot_id|>", 1, thinks=False),
    "mistral_nemo": Family("mistral-list", "[TOOL_CALLS] [INST] [/INST]", "</s>", thinks=False),
    "mistral_medium_3_5": Family("mistral", "[TOOL_CALLS] [ARGS] [THINK] [/THINK] [INST] [/INST]", "</s>"),
    "glm4moe": Family("glm", _GLM, "<|observation|>"),
    "glm4_7": Family("glm", _GLM, "<|observation|>"),
    "gemma4": Family("gemma", '<|tool_call> <tool_call|> <|"|> <|channel> <channel|> <turn|>', "<|tool_response>"),
    "gptoss": Family("gpt-oss", "<|start|> <|end|> <|channel|> <|message|> <|constrain|>", "<|call|>", 1),
}


@functools.cache
def frontend_of(llm, template, **tokenizer):
    """With SmolLM2's tokenizer, which gains the family's markers."""
    extended = Tokenizer.from_str(llm.frontend.info.tokenizer.definition)
    markers = FAMILIES[template].markers.split() if template in FAMILIES else []
    extended.add_special_tokens([AddedToken(each, normalized=False) for each in markers])
    vocabulary = {"definition": extended.to_str(), "vocab_size": extended.get_vocab_size()}
    return frontend_with(llm, chat_template=TEMPLATES[template], **vocabulary, **tokenizer)


def as_the_model_writes(template, message, tools):
    """An assistant's message, from where the prompt breaks off to just before the end of its turn."""
    renderer, question = ChatTemplate(TEMPLATES[template], {"bos_token": "", "eos_token": "</s>"}), turn("user", "Hi")
    prompt = renderer.render([question], tools)
    whole = renderer.render([question, message], tools, add_generation_prompt=False)
    assert whole.startswith(prompt), (prompt, whole)
    reply = whole.removeprefix(prompt)
    for ending in (FAMILIES[template].end_of_turn, "<|return|>", "<turn|>", "<|im_end|>"):
        reply = reply.partition(ending)[0]
    return reply.replace(', "id": "123456789"', "")  # the grammar leaves ids to the server


class ForbiddenError(Exception):
    """The grammar would not have let the model write this."""


def play(frontend, job, *texts):
    """The reply and its deltas, from a model that wants to write the texts and stop.

    Once a token of one is set aside for something else, the model goes on with the next text.
    """
    vocabulary = frontend.contexts.vocabulary
    generation, reply, deltas = Generation(job, 0, vocabulary), Reply.begin(job), []
    rows, eos = ChoiceRows(job.id, 0, (0,) * len(job.prompts)), vocabulary.eos_ids[0]
    scripts = [vocabulary.tokenizer.encode(text).ids for text in texts]
    while not reply.finished:
        allowed = generation.allowed_tokens()
        forced = generation.sampler_inputs(rows, allowed)[0].forced_token
        token_id = forced if forced is not None else scripts[0].pop(0) if scripts and scripts[0] else eos
        if allowed and not allowed[token_id]:
            raise ForbiddenError(f"{vocabulary.spell(token_id)} after {reply.choices[0]}")
        if chosen := generation.choose([SampledToken(token_id, 0.0)]):
            deltas.append(generation.accept(chosen))
            reply.add(deltas[-1])
        else:
            del scripts[:1]
    return reply.choices[0], deltas


def calls_of(choice):
    return [(call.name, json.loads(call.arguments)) for call in choice.calls]
