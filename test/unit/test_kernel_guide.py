"""The plugin of docs/kernels.md fuses and passes its check, as the page shows."""

from pathlib import Path

from support.doc_pages import blocks_of, commands_in, matches


def test_the_guide_shows_what_its_commands_print(cli):
    *python, program, console = blocks_of("kernels.md")
    Path("ops.py").write_text("\n\n".join(block["text"] for block in python))
    Path(program["file"]).write_text(program["text"])
    for command, shown in (commands := commands_in(console)):
        output = cli(*command.split()[1:]).stdout
        assert matches(output, shown), f"$ {command}\n{output}"
    assert [command.split()[1] for command, _ in commands] == ["compile", "check"]
