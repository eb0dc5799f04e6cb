"""Records and pure decisions about data sets: what they hold, their periods and gaps, and their unusual days."""
