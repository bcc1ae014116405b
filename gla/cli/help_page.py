"""The layout of --help: options under headings, and examples at the end."""

from collections.abc import Mapping, Sequence
from typing import Any

import click


class HelpCommand(click.Command):
    """Give `headings` and `examples` to `click.command`, beside `cls`.

    `headings` maps the first flag of each group of options to the group's title; the group runs
    to the next such flag. `examples` are command lines, printed unwrapped so that they can be
    copied.
    """

    def __init__(
        self,
        *arguments: Any,
        headings: Mapping[str, str] | None = None,
        examples: Sequence[str] = (),
        **settings: Any,
    ) -> None:
        super().__init__(*arguments, **settings)
        self.headings, self.examples = headings or {}, examples

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if not self.headings:
            return super().format_options(ctx, formatter)
        sections: dict[str, list[tuple[str, str]]] = {}
        heading = "Options"
        for parameter in self.get_params(ctx):
            for flag in parameter.opts:
                heading = self.headings.get(flag, heading)
            if isinstance(parameter, click.Option) and (line := parameter.get_help_record(ctx)):
                sections.setdefault(heading, []).append(line)
        for heading, lines in sections.items():
            with formatter.section(heading):
                formatter.write_dl(lines)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_epilog(ctx, formatter)
        if self.examples:
            with formatter.section("Examples" if len(self.examples) > 1 else "Example"):
                for example in self.examples:
                    formatter.write(f"{' ' * formatter.current_indent}{example}\n")


class HelpGroup(HelpCommand, click.Group):
    """A command of subcommands, whose help ends with examples too."""
