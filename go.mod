module github.com/onnxsplit/onnxsplit

go 1.26.0
