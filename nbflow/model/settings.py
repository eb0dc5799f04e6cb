"""What nbflow.toml may hold."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class SparkSettings(Section, frozen=True):
    remote: str | None = None  # someone else's Spark Connect server
    master: str = "local[*]"
    conf: dict[str, str | int | float | bool] = {}
    idle: str | float = "15m"  # how long the warm server outlives its last user
    share: bool = False  # a notebook's own getOrCreate() uses the warm server


class NotifySettings(Section, frozen=True):
    urls: tuple[str, ...] = ()
    run: Literal["always", "failure", "never"] = "always"  # when a whole run is reported
    templates: dict[Literal["item", "summary", "run"], str] = {}
    by_hand: bool = False  # notebooks run by hand use the channels too


class Report(Section, frozen=True):
    notebook: str  # relative to the project
    urls: Annotated[tuple[str, ...], Meta(min_length=1)]  # of its readers' mail


class Schedule(Section, frozen=True):
    run: str
    cron: str | None = None
    after: str | None = None
    timezone: str | None = None  # UTC
    params: dict[str, Any] = {}
    then: tuple[str, ...] = ()
    retries: Count = 0
    timeout: str | float | None = None
    notify: tuple[str, ...] = ()
    reports: tuple[Report, ...] = ()
    paused: bool = False
    overlap: Literal["wait", "skip", "allow"] = "wait"
    catchup: Literal["none", "latest", "all"] = "latest"
    heal: str | None = None  # how far back each slot looks for failed and missed ones


class Settings(Section, frozen=True):
    workers: Positive = 16  # tasks that may hold a process at work at once
    retention: str | None = None
    replies: str | int | bool = "2GB"  # how much of its API replies a run keeps for a resume
    cluster: str | None = None
    public_url: str | None = None  # where a team reaches `nbflow serve`
    params: dict[str, Any] = {}
    spark: SparkSettings = SparkSettings()
    notify: NotifySettings = NotifySettings()
    reports: tuple[Report, ...] = ()
    schedules: dict[str, Schedule] = {}

    def without_reports(self) -> "Settings":
        schedules = {name: replace(schedule, reports=()) for name, schedule in self.schedules.items()}
        return replace(self, reports=(), schedules=schedules)
