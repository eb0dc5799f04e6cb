"""All that patches another library or reaches into its private parts: one file for each library."""
