"""Output notebooks as HTML, for the review page and for reports."""
