"""`xinference-tts models`"""

import typer


def models() -> None:
    """List the models, with their abilities, languages, download size and licence."""
    from ..catalog import entries

    blocks = []
    for entry in entries().values():
        facts = {
            "abilities": ", ".join(entry.abilities),
            "languages": ", ".join(entry.languages),
            "size": entry.readable_size,
            "licence": entry.terms,
        }
        heading = f"{typer.style(entry.name, bold=True)}: {entry.description}"
        blocks.append("\n".join([heading, *(f"  {name:<11}{fact}" for name, fact in facts.items())]))
    typer.echo("\n\n".join(blocks))
