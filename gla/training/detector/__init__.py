"""Fitting a Faster R-CNN's region proposal network (RPN) and box predictor on a frozen VGG16."""
