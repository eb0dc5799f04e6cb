"""Notifications, and the durable outbox that sends them."""
