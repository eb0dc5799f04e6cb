"""Templates and digests."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbflow.model.errors import NbflowError
from nbflow.notifications import batching
from nbflow.notifications.templates import FIELDS, render
from nbflow.store.notifications import Notification


@given(st.text())
def test_a_value_is_never_read_as_a_template(value):
    assert render("{{{item}}} {run}", "item", {"item": value, "run": "r"}) == f"{{{value}}} r"


@given(st.lists(st.sampled_from(["{", "}", "item", ".", "[0]", "!r", ":", " ", "9"])).map("".join))
def test_any_template_is_rendered_or_refused(template):
    with suppress(NbflowError):
        assert set(render(template, "item", dict.fromkeys(FIELDS["item"], "~"))) <= set(template + "~")


@pytest.mark.parametrize("template", ["{item.real}", "{item[0]}", "{item!r}", "{item:9999}", "{}", "{", "{{ item }}"])
def test_only_bare_fields_are_allowed(template):
    with pytest.raises(NbflowError, match="template"):
        render(template, "item", {"item": 1})


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.text("xé漢", min_size=1, max_size=40)), min_size=1, max_size=60),
    st.integers(0, 5),
    st.integers(250, 2000),
)
def test_digests_list_everything_in_order_within_the_size_limit(entries, allowed, room):
    waiting = [
        Notification(run, "", "item", "info", f"<{id}>", "title", f"<{id}> {body}", 0, id)
        for id, (run, body) in enumerate(entries)
    ]
    messages = batching.pack(waiting, allowed, room, lambda text: len(text.encode()))
    assert [id for message in messages for id in message.ids] == list(range(len(waiting)))
    for message in messages:
        assert len(message.body.encode()) <= room
        assert all(waiting[id].body in message.body for id in message.ids)


@given(st.text("xé漢 \n", min_size=1, max_size=600), st.integers(60, 300))
def test_a_long_notification_goes_in_parts_that_fit_and_add_up(body, room):
    long = Notification("", "", "note", "info", "", "title", body, 0, 1)
    *parts, last = batching.pack([long], 1, room, lambda text: len(text.encode()))
    assert "".join(each.body[: each.part] for each in parts) + last.body == body and not last.part
    assert all(len((each.title + each.body).encode()) <= room for each in [*parts, last])


def test_people_get_a_burst_and_then_one_message_a_minute():
    rested, sent = 0.0, []
    for now in range(1000, 1200):
        if batching.allowance(rested, now):
            rested = batching.after_sending(rested, now)
            sent.append(now)
    assert sent == [1000, 1001, 1002, 1003, 1004, 1060, 1120, 1180]
