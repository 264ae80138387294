"""From a torch model to checked ONNX graphs, and from those to a bundle."""
