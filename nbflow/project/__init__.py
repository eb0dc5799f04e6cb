"""The project folder and its plain files: settings, secrets, large values and rate budgets."""
