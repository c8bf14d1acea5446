"""`vyrec devices`"""

import click

from vyrec.runtime.machine import show_bytes


@click.command()
def devices() -> None:
    """List the Vulkan devices, each with its number for --device and its profile for --target."""
    from vyrec.runtime.vulkan import choose_adapter, list_adapters

    default = choose_adapter(None).number
    for adapter in list_adapters():
        traits = [adapter.kind, show_bytes(adapter.memory), *(["the default"] if adapter.number == default else [])]
        click.echo(f"{adapter.number}: {adapter.name} ({', '.join(traits)})")
        click.echo(
            f"   cannot be used: it lacks {', '.join(adapter.lacks)}" if adapter.lacks else f"   {adapter.profile}"
        )
