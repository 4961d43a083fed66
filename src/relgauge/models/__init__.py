"""Devices, number types, kernels and model weights."""
