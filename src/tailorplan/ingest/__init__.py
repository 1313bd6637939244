"""From a table and its declarations to arrays: a log's episodes, or the cases to decide."""
