"""Front ends with another tokenizer or template, and what they make of a conversation."""

import dataclasses

from counterpoint import Request
from counterpoint.engine.generation import Generation
from counterpoint.prepare.frontend import Frontend
from counterpoint.steering.sampler import SampledToken


def frontend_with(llm, **tokenizer):
    frontend = llm.frontend
    info = dataclasses.replace(frontend.info, tokenizer=dataclasses.replace(frontend.info.tokenizer, **tokenizer))
    return Frontend(info, frontend.registry, frontend.policy)


def messages(*pairs):
    return [{"role": role, "content": content} for role, content in pairs]


def contexts(frontend, conversation, **options):
    job = frontend.prepare(Request(messages=conversation, **options))
    decode = frontend.contexts.vocabulary.tokenizer.decode
    return [decode(prompt.token_ids, skip_special_tokens=False) for prompt in job.prompts]


def spoken(frontend, job, token_ids):
    generation, text = Generation(job, 0, frontend.contexts.vocabulary), ""
    for token_id in token_ids:
        delta = generation.accept(SampledToken(token_id, 0.0, [], []))
        text += delta.text
        if delta.finish_reason:
            break
    return text, delta.finish_reason
