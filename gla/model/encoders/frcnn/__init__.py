"""The paper's encoder: VGG16 and Faster R-CNN, in a form whose shapes never depend on a photo."""
