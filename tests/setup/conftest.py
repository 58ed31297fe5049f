import pytest
from installs import make_installation
from lab import write_script


@pytest.fixture
def installed(lab):
    """Puts a copy of guard first on the lab's PATH, beside a `systemctl` that only notes its calls."""
    guard = make_installation(lab.top / "venv")
    write_script(lab.top / "bin/guard", f'exec "{guard}" "$@"')
    write_script(lab.top / "bin/systemctl", 'test ! -e "$TOP/no-manager" && echo "$*" >> "$TOP/systemctl.log"')
    return lab
