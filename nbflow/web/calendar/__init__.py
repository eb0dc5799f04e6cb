"""The calendar: the days of a data set or a schedule, what needs a look, and the buttons that repair it."""
