package picture

import (
	"math"
	"strings"
)

// The portable formats are P1 to P3, with numbers as text, and P4 to P6, with bytes: bitmaps, greys and colours.

const spaces = " \t\r\n\v\f"

func isPortable(file []byte) bool {
	return len(file) > 2 && file[0] == 'P' && '1' <= file[1] && file[1] <= '6' && strings.ContainsRune(spaces+"#", rune(file[2]))
}

// portable is what is left of such a file.
type portable []byte

// number reads up to so many digits, after any spaces and comments. It returns -1 if there are none.
func (p *portable) number(digits int) int {
	for inComment := false; len(*p) > 0 && (inComment || strings.ContainsRune(spaces+"#", rune((*p)[0]))); *p = (*p)[1:] {
		inComment = (*p)[0] == '#' || inComment && (*p)[0] != '\n' && (*p)[0] != '\r'
	}
	n := -1
	for ; digits > 0 && len(*p) > 0 && '0' <= (*p)[0] && (*p)[0] <= '9'; digits, *p = digits-1, (*p)[1:] {
		n = 10*max(n, 0) + int((*p)[0]-'0')
	}
	return n
}

// bits reads so many bits at a position, the highest first. It returns -1 past the end.
func (p portable) bits(at, count int) int {
	switch {
	case at+count > 8*len(p):
		return -1
	case count == 16:
		return int(p[at/8])<<8 | int(p[at/8+1])
	}
	return int(p[at/8]) >> (8 - count - at%8) & (1<<count - 1)
}

func decodePortable(file []byte, afford func(pixels int)) (rgb []byte, height, width int, err error) {
	const longest = 9 // digits
	kind, isText, p := int(file[1]-'1')%3, file[1] < '4', portable(file[2:])
	width, height = p.number(longest), p.number(longest)
	top, channels, digits, bits := 1, max(2*kind-1, 1), 1, 1
	if kind > 0 {
		if top, digits, bits = p.number(longest), longest, 8; top > math.MaxUint8 {
			bits = 16
		}
	}
	if width < 1 || height < 1 || top < 1 || top > math.MaxUint16 || width*height > 8*len(p) {
		return nil, 0, 0, ErrCorrupt
	}
	afford(width * height)
	p, rgb = p[1:], make([]byte, 0, 3*width*height)
	rowBits := (width*channels*bits + 7) &^ 7
	for i := range height * width * channels {
		var sample int
		if isText {
			sample = p.number(digits)
		} else {
			sample = p.bits(i/(width*channels)*rowBits+i%(width*channels)*bits, bits)
		}
		if sample < 0 || sample > top {
			return nil, 0, 0, ErrCorrupt
		} else if kind == 0 { // ink is 1
			sample = 1 - sample
		}
		for range 3 / channels {
			rgb = append(rgb, byte((255*sample+top/2)/top))
		}
	}
	return rgb, height, width, nil
}
