"""Real agents complete a round of tool calls. The model is scripted, and they reach only its server."""

import asyncio
import json
import os
import re
import subprocess

import agents
import pytest
from support.apis import AgentModel, call, prompt_of
from support.doc_pages import blocks_of
from support.serving import PATIENCE, serving

OFFLINE = ["check_for_update_on_startup", "analytics.enabled", "feedback.enabled", "features.plugins", "features.apps"]


@pytest.fixture
def served():
    with serving(AgentModel(), api_key="secret") as served:
        yield served


def codex(served, home, *arguments):
    """What it says last. It has the config that the docs give."""
    (config,) = (block["text"] for block in blocks_of("clients.md") if block["language"] == "toml")
    (home / "config.toml").write_text(config.replace(":8000", f":{served.port}").replace("# env_key", "env_key"))
    (home / "note.txt").write_text("It is 21 degrees.")
    # Its sandbox cannot start in every container, and the script only reads that note.
    command = ["codex", "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", *arguments]
    command += (f"--config={key}=false" for key in OFFLINE)
    environment = {"PATH": os.environ["PATH"], "HOME": home, "CODEX_HOME": home, "VYREC_API_KEY": "secret"}
    done = subprocess.run(
        [*command, "How warm is it?"],
        cwd=home,
        env=environment,
        input="",
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_codex_runs_a_command_and_gives_its_reasoning_back(served, tmp_path):
    served.model.acts(reading := call("exec_command", cmd="cat note.txt", login=False), "Warm.")
    assert codex(served, tmp_path, "--config=model_reasoning_effort=high") == "Warm."
    assert "It is 21 degrees." in prompt_of(served).partition(f"<think>I must look.</think>{reading}[tool ")[2]
    assert served.metric("cached_tokens_total") > served.metric("prompt_tokens_total") * 0.45


def test_codex_under_the_name_of_an_openai_model_runs_code_in_a_custom_tool(served, tmp_path):
    code = f"text((await tools.exec_command({json.dumps({'cmd': 'cat note.txt', 'login': False})})).output)"
    served.model.acts(call("exec", input=code), "Warm.")
    assert codex(served, tmp_path, "--model=gpt-6.3-astra") == "Warm."
    assert "It is 21 degrees." in prompt_of(served).partition("[tool ")[2]


@pytest.mark.parametrize("options", [{}, {"auto_previous_response_id": True}], ids=["defaults", "stored"])
@pytest.mark.parametrize("streamed", [False, True])
def test_the_agents_sdk_with_its_defaults(served, monkeypatch, streamed, options):
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{served.port}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    agents.set_tracing_disabled(True)

    @agents.function_tool
    def weather(city: str) -> str:
        """The weather in a city."""
        return f"21 degrees in {city}"

    async def run():
        agent = agents.Agent(name="Forecaster", instructions="Be brief.", tools=[weather])
        if not streamed:
            return await agents.Runner.run(agent, "Is Oslo warm?", **options)
        result = agents.Runner.run_streamed(agent, "Is Oslo warm?", **options)
        assert [event async for event in result.stream_events()]
        return result

    served.model.acts(call("weather", city="Oslo"), "Warm.")
    assert asyncio.run(run()).final_output == "Warm."
    assert re.search(r"\[system\]Be brief.\[user\]Is Oslo warm.*\[tool \w+\]21 degrees in Oslo", prompt_of(served))
