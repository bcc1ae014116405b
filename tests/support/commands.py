"""gla's commands, and checking a command line against them without running it."""

import click

from gla.cli import bench, caption, export, fetch, serve, train

COMMANDS = {
    "gla-bench": bench.main,
    "gla-caption": caption.main,
    "gla-export": export.main,
    "gla-fetch": fetch.main,
    "gla-serve": serve.main,
    "gla-train": train.main,
}


def check_line(words):
    """Raises click.UsageError for an unknown command, flag or choice, or a flag with no value."""
    name, *rest = words
    commands = COMMANDS
    while True:
        if name not in commands:
            raise click.UsageError(f"there is no command {name}")
        command = commands[name]
        if not isinstance(command, click.Group) or not rest or rest[0].startswith("-"):
            break
        commands, (name, *rest) = command.commands, rest
    context = click.Context(command, **command.context_settings)
    values, _, given = command.make_parser(context).parse_args(rest)
    for option in given:
        if isinstance(option, click.Option) and isinstance(option.type, click.Choice):
            chosen = values[option.name]
            for value in chosen if option.multiple else [chosen]:
                option.type.convert(value, option, context)
