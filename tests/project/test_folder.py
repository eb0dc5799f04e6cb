import pytest

from nbflow.model.errors import NbflowError
from nbflow.project.folder import Project


def test_project_is_the_nearest_marked_folder(work, monkeypatch):
    work.write("marked/nbflow.toml", "")
    monkeypatch.chdir(work.write("here/file", "").parent)
    assert Project.find(work / "marked/deep/a.ipynb").folder == work / "marked"
    assert Project.find(work / "a.ipynb").folder == work / "here"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("worker = 3", "unknown key 'worker'. Did you mean 'workers'. Allowed: workers, "),
        ("workers = 0", "workers: Expected int >= 1"),
        ("[schedules.daily]\ncron = '0 0 * * *'", "schedules.daily: .*run"),
        ("[schedules.daily]\nrun = 'a'\noverlap = 'x'", "schedules.daily.overlap: 'x' is not one of wait, skip, allow"),
        ("[spark\n", "line 1"),
    ],
)
def test_mistake_in_settings_names_the_key_and_what_is_allowed(work, text, cause):
    work.write("nbflow.toml", text)
    with pytest.raises(NbflowError, match=f"nbflow.toml: .*{cause}"):
        Project(work.folder).settings()


def test_settings_and_secrets_as_windows_saves_them(work):
    (work / "nbflow.toml").write_bytes(b"\xef\xbb\xbfworkers = 3\r\n")
    (work / ".env").write_bytes(b'\xef\xbb\xbfONE=a${b}\r\nexport TWO = "c d" # note\r\n')
    project = Project(work.folder)
    assert (project.settings().workers, project.secret("ONE"), project.secret("TWO")) == (3, "a${b}", "c d")
