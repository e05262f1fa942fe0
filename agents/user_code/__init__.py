"""User functions: their declaration, loading, compilation and serialization for workers."""
