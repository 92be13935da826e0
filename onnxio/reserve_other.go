//go:build !linux

package onnxio

import "os"

func reserve(*os.File, int) {}
