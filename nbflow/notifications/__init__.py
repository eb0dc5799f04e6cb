"""Notifications, and the durable outbox that sends them."""

from nbflow.notifications.delivery import deliver, post
from nbflow.notifications.notifier import check_channels, notifying

__all__ = ["check_channels", "deliver", "notifying", "post"]
