"""Support for compiled code: decorators, the disk cache, records, SIMD vectors and callbacks."""
