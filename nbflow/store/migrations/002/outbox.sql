-- How many characters of a notification that goes in parts the channel has accepted.
ALTER TABLE unsent ADD COLUMN delivered INTEGER NOT NULL DEFAULT 0;

-- When a channel with a rate limit was last sent messages.
CREATE TABLE channel_sends (
    channel TEXT NOT NULL,
    time    REAL NOT NULL
);

-- What a report is made from, until all its readers have it.
CREATE TABLE attachments (
    notification INTEGER PRIMARY KEY,
    content      BLOB NOT NULL
);
