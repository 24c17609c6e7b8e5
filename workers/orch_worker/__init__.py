"""What runs on a device. Needs only the runtime half of TVM, numpy and psutil."""
