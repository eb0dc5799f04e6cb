"""Tasks on other machines keep their replies with the driver."""

from tests.cluster.conftest import cluster, remote  # noqa: F401
from tests.in_notebook.replies.test_transcripts import fail_once, got, transcripts


def test_a_resume_and_a_replay_on_a_cluster_send_nothing(remote, orders):  # noqa: F811
    fail_once(remote, orders)
    before = got(remote)
    assert len(transcripts(remote)) == 3
    remote.resume()
    assert (orders.take_days(), got(remote)) == ([], before)

    remote.run("job.ipynb", "--record", "tape")
    recorded = got(remote)
    assert len(orders.take_days()) == 6
    (remote / "got.json").unlink()
    remote.run("job.ipynb", "--replay", "tape")
    assert (orders.take_days(), got(remote)) == ([], recorded)
