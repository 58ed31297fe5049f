import pytest


@pytest.fixture
def protected(lab):
    """Protected, gate and all, with no workspace yet and a remote that serves partial clones."""
    lab.sh(
        'git worktree remove "$WT"; git branch -qD task; git -C "$TOP/origin.git" config uploadpack.allowFilter true'
    )
    lab.guard("protect", "--yes", "--mode", "revert")
    return lab
