"""Quality documents: first article, capability and gauge study reports, QIF and Q-DAS files."""
