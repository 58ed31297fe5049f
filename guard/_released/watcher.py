"""Released classes of the watcher, with their earlier names for arguments and methods."""

from collections.abc import Callable

from guard.attribution.helper_link import HelperLink
from guard.attribution.spool import Spool
from guard.core.baseline import Baseline
from guard.watcher.arrivals import Arrivals
from guard.watcher.repo_watch import RepoWatch, SharedParts


class WitnessLink(HelperLink):
    glance = HelperLink.search


class Inquiry(Arrivals):
    def __init__(
        self, spool: Spool, witness: HelperLink, unwatched_since: float, baselines: Callable[[], list[Baseline]]
    ) -> None:
        super().__init__(spool, witness, unwatched_since, baselines)


class Sentry(RepoWatch):
    def __init__(self, post: SharedParts, baseline: Baseline, stamp: object) -> None:
        super().__init__(post, baseline, stamp)
