import shlex

import click
import pytest
from click.testing import CliRunner

from tests.support.commands import COMMANDS, check_line

EVERY_COMMAND = COMMANDS | {
    f"gla-bench {name}": command for name, command in COMMANDS["gla-bench"].commands.items()
}
each_command = pytest.mark.parametrize("name", EVERY_COMMAND)
MOST_UNGROUPED = 10


@each_command
def test_the_help_ends_with_examples_whose_flags_exist(name):
    program, *subcommand = name.split()
    page = CliRunner().invoke(COMMANDS[program], [*subcommand, "--help"]).stdout
    heading, *examples = page.rstrip().rpartition("\n\n")[2].replace("\\\n", " ").splitlines()
    assert heading in ("Example:", "Examples:")
    assert any(example.split()[: len(name.split())] == name.split() for example in examples)
    for example in examples:
        check_line(shlex.split(example))


@each_command
def test_each_option_is_explained_and_a_long_list_is_grouped(name):
    command = EVERY_COMMAND[name]
    options = [p for p in command.params if isinstance(p, click.Option) and not p.hidden]
    assert [option.name for option in options if not option.help] == []
    assert command.headings or len(options) <= MOST_UNGROUPED
    assert set(command.headings) <= {"--help", *(flag for each in options for flag in each.opts)}


@pytest.mark.parametrize(
    "line",
    [
        "gla-caption photos --beams 3",
        "gla-caption photos --format yaml",
        "gla-export default -o",
        "gla-bench speed",
        "gla-bench decoder --photos photos",
        "gla-deploy bundle",
    ],
)
def test_a_wrong_line_does_not_pass_the_check(line):
    with pytest.raises(click.UsageError):
        check_line(line.split())
