import click


@click.command()
def plan() -> None:
    """To do."""
