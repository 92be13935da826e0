// Package picture decodes image files to the pixels that libjpeg, libwebp and Pillow give.
package picture

import (
	"bytes"
	"errors"
	"image"
	"image/color"
	_ "image/png" // each registers its format
	"strings"

	_ "golang.org/x/image/bmp"
	_ "golang.org/x/image/tiff"
	_ "golang.org/x/image/webp"
)

// ErrCorrupt says that a file is no image. Any other error is about a valid one, or one that may be.
var ErrCorrupt = errors.New("it is no image")

// Decode returns the rows of an image, with red, green and blue for each pixel. It drops any alpha.
// afford is told the number of pixels before any memory is taken for them.
func Decode(file []byte, afford func(pixels int)) (rgb []byte, height, width int, err error) {
	if isPortable(file) {
		return decodePortable(file, afford)
	} else if bytes.HasPrefix(file, []byte("\x00\x00\x00\x0cjP  ")) || bytes.HasPrefix(file, []byte("\xff\x4f\xff\x51")) {
		return nil, 0, 0, errors.New("JPEG 2000")
	}
	decode, isJPEG := decodeRegistered, bytes.HasPrefix(file, []byte("\xff\xd8"))
	if isJPEG {
		decode = decodeJPEG
	}
	m, err := decode(file, afford)
	if err != nil {
		return nil, 0, 0, err
	}
	if withAlpha, ok := m.(*image.NYCbCrA); ok {
		m = &withAlpha.YCbCr
	}
	bounds := m.Bounds()
	at := func(x, y int) [3]byte { return straight(m.At(bounds.Min.X+x, bounds.Min.Y+y)) }
	if planes, ok := m.(*image.YCbCr); ok && !isJPEG {
		at = chroma{planes}.asWebP
	} else if ok {
		at = chroma{planes}.asJPEG
	}
	rgb = make([]byte, 0, 3*bounds.Dx()*bounds.Dy())
	for y := range bounds.Dy() {
		for x := range bounds.Dx() {
			pixel := at(x, y)
			rgb = append(rgb, pixel[:]...)
		}
	}
	return rgb, bounds.Dy(), bounds.Dx(), nil
}

func decodeRegistered(file []byte, afford func(pixels int)) (m image.Image, err error) {
	config, _, err := image.DecodeConfig(bytes.NewReader(file))
	if err == nil {
		afford(config.Height * config.Width)
		m, _, err = image.Decode(bytes.NewReader(file))
	}
	if err != nil && !strings.Contains(err.Error(), "unsupported") { // by which each says that it lacks a form
		err = ErrCorrupt
	}
	return m, err
}

// straight returns a colour as it is stored, not multiplied by its alpha.
func straight(c color.Color) [3]byte {
	if deep, ok := c.(color.NRGBA64); ok {
		return [3]byte{byte(deep.R >> 8), byte(deep.G >> 8), byte(deep.B >> 8)}
	}
	plain := color.NRGBAModel.Convert(c).(color.NRGBA)
	return [3]byte{plain.R, plain.G, plain.B}
}

// Luma returns the grey of a pixel, by the weights of ITU-R 601.
func Luma(rgb []byte) byte {
	return byte((19595*int(rgb[0]) + 38470*int(rgb[1]) + 7471*int(rgb[2]) + 1<<15) >> 16)
}

// chroma is an image whose colour may have fewer samples than its brightness.
type chroma struct{ *image.YCbCr }

// sixteenths returns both colour planes at a pixel, times 16. Along an axis with half as many samples, a pixel
// has three quarters of its own sample and a quarter of the neighbour on its side.
func (c chroma) sixteenths(x, y int) (blue, red int) {
	ratio, size := c.SubsampleRatio, c.Rect.Size()
	beside := func(at, length int, halved bool) int {
		if other := at + 2*(at%2) - 1; halved && other >= 0 && other < length {
			return other
		}
		return at
	}
	otherX := beside(x, size.X, ratio == image.YCbCrSubsampleRatio420 || ratio == image.YCbCrSubsampleRatio422)
	otherY := beside(y, size.Y, ratio == image.YCbCrSubsampleRatio420 || ratio == image.YCbCrSubsampleRatio440)
	for _, tap := range [...][3]int{{x, y, 9}, {otherX, y, 3}, {x, otherY, 3}, {otherX, otherY, 1}} {
		at := c.COffset(tap[0], tap[1])
		blue, red = blue+tap[2]*int(c.Cb[at]), red+tap[2]*int(c.Cr[at])
	}
	return blue, red
}

// asJPEG rounds halves down and up in turn, and converts from the full range.
func (c chroma) asJPEG(x, y int) [3]byte {
	half := 8 - x%2
	switch c.SubsampleRatio {
	case image.YCbCrSubsampleRatio422:
		half = 4 + 4*(x%2)
	case image.YCbCrSubsampleRatio440:
		half = 4 + 4*(y%2)
	}
	blue, red := c.sixteenths(x, y)
	luma, cb, cr := int(c.Y[c.YOffset(x, y)])<<16+1<<15, (blue+half)>>4-128, (red+half)>>4-128
	return clamped(16, luma+91881*cr, luma-22554*cb-46802*cr, luma+116130*cb)
}

// asWebP converts from the range of video, in which black is 16.
func (c chroma) asWebP(x, y int) [3]byte {
	blue, red := c.sixteenths(x, y)
	luma, u, v := 19077*int(c.Y[c.YOffset(x, y)])>>8, (blue+8)>>4, (red+8)>>4
	return clamped(6, luma+26149*v>>8-14234, luma-6419*u>>8-13320*v>>8+8708, luma+33050*u>>8-17685)
}

// clamped returns a pixel from channels with so many bits after the point.
func clamped(bits int, channels ...int) (rgb [3]byte) {
	for i, c := range channels {
		rgb[i] = byte(min(max(c>>bits, 0), 255))
	}
	return rgb
}
