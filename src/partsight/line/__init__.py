"""What runs unattended: the triggered reader, the directory watcher and the result publishers."""
