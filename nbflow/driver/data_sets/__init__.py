"""What only the driver knows of data sets: which partitions are owed, when each was fetched, and watermarks."""
