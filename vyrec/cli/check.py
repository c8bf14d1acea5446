import click


@click.command()
def check() -> None:
    """To do."""
