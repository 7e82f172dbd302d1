"""SQL is the record, and Milvus an index of it."""
