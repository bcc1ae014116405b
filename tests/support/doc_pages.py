"""Running the code blocks of a docs page."""

import re
import shlex

from click.testing import CliRunner

from tests.support.commands import COMMANDS


def blocks_of(page):
    """Each block's language, the file that its title names (or ""), and its text."""
    return re.findall(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', page.read_text(), re.M | re.S)


def run_command(*arguments):
    """In this process, since importing torch again would take longer than the command."""
    name, *rest = map(str, arguments)
    return CliRunner().invoke(COMMANDS[name], rest, catch_exceptions=False)


def run_page(page, folder):
    """In the working directory `folder`. Gives the Python names, and each command's result."""
    names, results = {}, []
    for language, title, text in blocks_of(page):
        if title:
            (folder / title).write_text(text)
        elif language == "python":
            exec(compile(text, str(page), "exec"), names)
        elif language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                results.append(result := run_command(*shlex.split(line)))
                assert result.exit_code == 0, result.stderr
        else:
            assert language == "text", f"a {language} block would go untested"
    return names, results
