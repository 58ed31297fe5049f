import click
from click.shell_completion import get_completion_class

from guard.cli.common import out
from guard.cli.main import cli


@click.command("completion", short_help="Print the completion script for a shell.")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script that makes SHELL complete guard's commands and options.

    \b
    Examples:
      guard completion bash > ~/.local/share/bash-completion/completions/guard
      guard completion zsh >> ~/.zshrc
      guard completion fish > ~/.config/fish/completions/guard.fish
    """
    completion = get_completion_class(shell)
    assert completion is not None
    name = context.find_root().info_name or "guard"  # it is also installed as dotgit-guard
    out.say(completion(cli, {}, name, f"_{name}_COMPLETE".replace("-", "_").upper()).source())
