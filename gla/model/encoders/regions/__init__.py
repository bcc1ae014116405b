"""The siglip-regions encoder: one pass of SigLIP 2 gives the scene, the objects and the nouns."""
