from fenced import why_no_fence_here
from lab import GUARD


def test_demo_tells_the_story_and_touches_nothing_of_the_users(lab):
    def everything():
        return {path: path.stat().st_mtime_ns for path in lab.top.rglob("*") if path.is_file()}

    before = everything()
    story = lab.guard("demo").stdout
    inbox = story.rpartition("$ guard review")[2].partition("# Nothing is lost")[0]
    assert "--no-verify" in inbox and "by other-agent in worktree ~/app-task" in inbox
    assert "Only a person may approve" in story
    assert ("Kept out what git wrote: core.hookspath added" in story) == (not why_no_fence_here())
    assert story.rstrip().splitlines()[-3] == "~/app is clean."
    assert everything() == before


def test_demo_works_when_an_agent_starts_it_from_a_hook(lab):
    markers = {"CLAUDE_CODE_CHILD_SESSION": "1", "AI_AGENT": "claude", "GIT_DIR": str(lab.git_dir)}
    story = lab.run(["fake-agent", GUARD, "demo"], lab.worktree, env=markers).stdout
    assert "Approved 1 change." in story
