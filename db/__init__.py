"""Storage: the schema, the chunk codec, the journal and every query. The only SQL is here."""
