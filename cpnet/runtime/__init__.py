"""Runs a model on pixels: the OpenVINO and PyTorch back ends, conversion to ONNX, quantisation, and the hardware."""
