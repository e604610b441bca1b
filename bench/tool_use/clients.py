"""Tool loops with a typed result, through each agent library. It runs apart from our packages: URL MODEL EFFORT."""

import asyncio
import sys

import agents
import pydantic_ai
from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

QUESTION = "What is the temperature in Oslo right now?"
DEGREES = 17


class Report(BaseModel):
    city: str
    degrees: int


def get_temperature(city: str) -> str:
    """Look up the current temperature in a city."""
    return f"It is {DEGREES} degrees in {city}."


async def with_agents_sdk(client, model, effort, kind, streamed):
    settings = agents.ModelSettings(temperature=0, reasoning={"effort": effort})
    tools = [agents.function_tool(get_temperature)]
    agent = agents.Agent("weather", tools=tools, model=kind(model, client), model_settings=settings, output_type=Report)
    if not streamed:
        return (await agents.Runner.run(agent, QUESTION, max_turns=4)).final_output
    result = agents.Runner.run_streamed(agent, QUESTION, max_turns=4)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def with_pydantic_ai(client, model, effort):
    chat = OpenAIChatModel(model, provider=OpenAIProvider(openai_client=client))
    settings = {"temperature": 0, "openai_reasoning_effort": effort}
    agent = pydantic_ai.Agent(chat, tools=[get_temperature], output_type=Report, model_settings=settings)
    return (await agent.run(QUESTION, usage_limits=pydantic_ai.UsageLimits(request_limit=4))).output


async def main(url, model, effort):
    agents.set_tracing_disabled(True)  # or it would report to OpenAI
    common = AsyncOpenAI(base_url=f"{url}/v1", api_key="none", timeout=1200), model, effort
    runs = {
        "Agents SDK, chat": with_agents_sdk(*common, agents.OpenAIChatCompletionsModel, streamed=False),
        "Agents SDK, chat, streamed": with_agents_sdk(*common, agents.OpenAIChatCompletionsModel, streamed=True),
        "Agents SDK, Responses": with_agents_sdk(*common, agents.OpenAIResponsesModel, streamed=False),
        "Agents SDK, Responses, streamed": with_agents_sdk(*common, agents.OpenAIResponsesModel, streamed=True),
        "pydantic-ai": with_pydantic_ai(*common),
    }
    results = await asyncio.gather(*runs.values(), return_exceptions=True)
    for name, result in zip(runs, results, strict=True):
        print(f"{name}: {result!r}"[:300])
    return sum(not isinstance(each, Report) or each.degrees != DEGREES for each in results)


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))
