"""The `vyrec` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

from importlib import import_module

import click

from vyrec.cli.failures import TRACEBACK, ReportsFailures

COMMANDS = {
    "compile": "Compile SOURCE to an artifact or a library for C.",
    "run": "Answer a prompt, or chat.",
    "serve": "Answer requests in OpenAI's and Anthropic's APIs over HTTP.",
    "bench": "Measure the speed of prefill and decode.",
    "perplexity": "Measure the perplexity on a text, as llama.cpp does.",
    "tune": "Search for faster schedules on this machine.",
    "plan": "Predict a model's size, memory and speed.",
    "routing": "Count how often each expert is chosen on a text.",
    "check": "Compare compiled code with the reference, and bisect the passes.",
    "kernel": "Run and time one kernel, or list the kernels.",
    "devices": "List the GPUs and their profiles.",
}
"""Each is the one command in the module of its name. Listing them imports none."""


class Commands(ReportsFailures, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        values = vars(import_module(f"vyrec.cli.{name}")).values() if name in COMMANDS else ()
        command = next((value for value in values if isinstance(value, click.Command)), None)
        if command and TRACEBACK not in command.params:
            command.params.append(TRACEBACK)
        return command


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="vyrec")
def main() -> None:
    """Compile language models to machine code, and run them.

    SOURCE is a config.toml, a Hugging Face folder, config.json or hub id, a GGUF file, a compiled artifact, or IR text.
    """
