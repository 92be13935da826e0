package picture

import (
	"bytes"
	"errors"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"io"
	"math/rand/v2"
	"testing"

	"golang.org/x/image/bmp"
	"golang.org/x/image/tiff"
)

func anySize(int) {}

// ramps returns a smooth image of an odd size, and its pixels.
func ramps() (m *image.NRGBA, rgb []byte) {
	m = image.NewNRGBA(image.Rect(0, 0, 37, 21))
	for i := range 37 * 21 {
		c := color.NRGBA{byte(40 + 3*(i%37)), byte(200 - 4*(i/37)), byte(90 + i%37 + i/37), 255}
		m.SetNRGBA(i%37, i/37, c)
		rgb = append(rgb, c.R, c.G, c.B)
	}
	return m, rgb
}

var encoders = map[string]func(io.Writer, image.Image) error{
	"png": png.Encode, "bmp": bmp.Encode,
	"tiff": func(w io.Writer, m image.Image) error { return tiff.Encode(w, m, nil) },
	"jpeg": func(w io.Writer, m image.Image) error { return jpeg.Encode(w, m, &jpeg.Options{Quality: 100}) },
}

func TestAnImageComesBack(t *testing.T) {
	m, want := ramps()
	for name, encode := range encoders {
		var file bytes.Buffer
		if err := encode(&file, m); err != nil {
			t.Fatal(err)
		}
		got, height, width, err := Decode(file.Bytes(), anySize)
		if err != nil || height != 21 || width != 37 {
			t.Fatalf("%s: got %d×%d, %v", name, height, width, err)
		}
		for i := range want {
			if off := int(got[i]) - int(want[i]); max(off, -off) > map[string]int{"jpeg": 5}[name] {
				t.Fatalf("%s: sample %d is %d, want %d", name, i, got[i], want[i])
			}
		}
		if _, _, _, err := Decode(file.Bytes()[:file.Len()/2], anySize); !errors.Is(err, ErrCorrupt) {
			t.Errorf("half of a %s gives %v", name, err)
		}
	}
}

func TestADamagedJPEGIsNoPanic(t *testing.T) {
	m, _ := ramps()
	var file bytes.Buffer
	if err := jpeg.Encode(&file, m, nil); err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		damaged := bytes.Clone(file.Bytes())
		damaged[random.IntN(len(damaged))] = byte(random.IntN(256))
		if rgb, height, width, _ := Decode(damaged, anySize); len(rgb) != 3*height*width {
			t.Fatalf("%d bytes for %d×%d", len(rgb), height, width)
		}
	}
}

func TestPortableFormats(t *testing.T) {
	const ink, paper, grey = "\x00\x00\x00", "\xff\xff\xff", "\x55\x55\x55"
	for file, want := range map[string]string{
		"P1 2 1 10": ink + paper, "P4\n# a remark\n1 2\n\x80\x7f": ink + paper, "P2 2 1 3 1\n3": grey + paper,
		"P5 1 1 65535 \x55\x55": grey, "P3 1 1 255 1 2 3": "\x01\x02\x03", "P6 1 1 255\n\n\n\n": "\n\n\n",
		"P6 1 1 255\n\x01": "", "P2 1 1 3 4": "", "P5 999999999 999999999 255 ": "",
	} {
		if got, _, _, err := Decode([]byte(file), anySize); string(got) != want || errors.Is(err, ErrCorrupt) != (want == "") {
			t.Errorf("%q: got %q, %v", file, got, err)
		}
	}
}
