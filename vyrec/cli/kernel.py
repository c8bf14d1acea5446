import click


@click.command()
def kernel() -> None:
    """To do."""
