"""Caption data sets, the feature cache and the trainer."""
