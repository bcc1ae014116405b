"""Captions in files beside the photos, where trainers and photo managers look for them."""
