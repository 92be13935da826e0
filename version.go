package onnxsplit

// Version is that of the module, the command and the Python package.
const Version = "0.2.0"
