"""The coding agents that take guard's hooks. A new agent is one more row."""

from typing import Literal, NamedTuple

# How guard's hooks are written down. The first three go into a file of the user's, the others are a file of guard's.
Layout = Literal["groups", "groups at the top", "tables", "cursor", "copilot", "vscode", "opencode", "pi"]
Reply = Literal["claude", "gemini", "copilot", "cursor", "vscode", "neutral"]

PATCH_TOOLS = ("apply_patch", "ApplyPatch")
# What the files that are all guard's are called, without the extension.
OWN_FILE = "dotgit-guard"


class KnownAgent(NamedTuple):
    """Where one agent keeps its settings, and how it talks to its hooks."""

    name: str  # in the journal, and of its program
    flag: str  # for `--agent`
    title: str
    folder: str  # of the user's settings
    variable: str  # names another folder
    file: str  # in that folder, for guard's hooks
    layout: Layout
    shell_tools: tuple[str, ...]
    edit_tools: tuple[str, ...]
    reply: Reply = "claude"
    before: str = "PreToolUse"
    after: tuple[str, ...] = ("PostToolUse",)
    other_files: tuple[str, ...] = ()  # in that folder, which can also run programs or switch hooks off
    project_files: tuple[str, ...] = ()  # the same, in a checkout
    counts_milliseconds: bool = False
    reads_comments: bool = False  # in JSON
    runs_hook_files: bool = True  # false where it switches git's hook files off in its shells
    # An editor also runs the hooks that were written for other agents. This is a folder that shows it to be there.
    editor_folder: str = ""


_ROWS = (
    KnownAgent(
        "claude", "claude-code", "Claude Code", "~/.claude", "CLAUDE_CONFIG_DIR", "settings.json", "groups",
        ("Bash", "Monitor", "PowerShell"), ("Edit", "Write", "MultiEdit", "NotebookEdit"),
        after=("PostToolUse", "PostToolUseFailure"),  # a command can write a file and then fail
        project_files=(".claude/settings.json", ".claude/settings.local.json"),
    ),
    KnownAgent(
        "codex", "codex", "Codex", "~/.codex", "CODEX_HOME", "hooks.json", "groups",
        ("Bash",), ("apply_patch",),
        other_files=("config.toml",), project_files=(".codex/hooks.json", ".codex/config.toml"),
    ),
    KnownAgent(
        "gemini", "gemini", "Gemini CLI", "~", "GEMINI_CLI_HOME", ".gemini/settings.json", "groups",
        ("run_shell_command",), ("write_file", "replace"), "gemini", "BeforeTool", ("AfterTool",),
        project_files=(".gemini/settings.json",), counts_milliseconds=True, reads_comments=True, runs_hook_files=False,
    ),
    KnownAgent(
        "opencode", "opencode", "OpenCode", "~/.config", "XDG_CONFIG_HOME", f"opencode/plugins/{OWN_FILE}.js",
        "opencode", ("bash",), ("write", "edit", "multiedit", "apply_patch"), "neutral", "before", ("after",),
        other_files=("opencode/opencode.json", "opencode/opencode.jsonc"),
        project_files=(".opencode/opencode.json", ".opencode/opencode.jsonc", "opencode.json", "opencode.jsonc"),
    ),
    KnownAgent(
        "copilot", "copilot", "Copilot CLI", "~/.copilot", "COPILOT_HOME", f"hooks/{OWN_FILE}.json", "copilot",
        ("bash",), ("create", "edit", "apply_patch"), "copilot", "preToolUse", ("postToolUse", "postToolUseFailure"),
        other_files=("settings.json", "config.json", "mcp-config.json"),
        project_files=(".github/copilot/settings.json", ".github/copilot/settings.local.json"),
    ),
    KnownAgent(
        "qwen", "qwen", "Qwen Code", "~/.qwen", "QWEN_HOME", "settings.json", "groups",
        ("run_shell_command",), ("write_file", "edit", "notebook_edit"),
        after=("PostToolUse", "PostToolUseFailure"), project_files=(".qwen/settings.json",), reads_comments=True,
    ),
    KnownAgent(
        "droid", "droid", "Factory Droid", "~/.factory", "", "hooks.json", "groups at the top",
        ("Execute",), ("Create", "Edit", "ApplyPatch"),
        other_files=("settings.json", "settings.local.json", "mcp.json"),
        project_files=(
            ".factory/hooks.json", ".factory/settings.json", ".factory/settings.local.json", ".factory/mcp.json",
        ),
    ),
    KnownAgent(
        "kimi", "kimi", "Kimi Code", "~/.kimi-code", "KIMI_CODE_HOME", "config.toml", "tables",
        ("Bash",), ("Write", "Edit"), after=("PostToolUse", "PostToolUseFailure"),
    ),
    KnownAgent(
        "pi", "pi", "Pi", "~/.pi/agent", "PI_CODING_AGENT_DIR", f"extensions/{OWN_FILE}.js", "pi",
        ("bash",), ("write", "edit"), "neutral", "before", ("after",),
        other_files=("settings.json",), project_files=(".pi/settings.json",),
    ),
    # These two follow their makers' documentation, and have not been run.
    KnownAgent(
        "cursor", "cursor", "Cursor", "~/.cursor", "", "hooks.json", "cursor",
        ("Shell",), ("Write", "Delete"), "cursor", "preToolUse", ("postToolUse", "postToolUseFailure"),
        project_files=(".cursor/hooks.json",), editor_folder="~/.cursor",
    ),
    KnownAgent(
        "vscode", "vscode", "VS Code", "~/.copilot", "", f"hooks/{OWN_FILE}.vscode.json", "vscode",
        ("run_in_terminal", "runTerminalCommand"),
        ("create_file", "replace_string_in_file", "multi_replace_string_in_file", "apply_patch"), "vscode",
        editor_folder="~/.vscode",
    ),
)  # fmt: skip
KNOWN_AGENTS = {row.name: row for row in _ROWS}
PROJECT_FILES = tuple(name for row in _ROWS for name in row.project_files)
