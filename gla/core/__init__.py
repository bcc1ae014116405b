"""What every layer speaks: search options and results, vocabularies, weights, files, caches."""
