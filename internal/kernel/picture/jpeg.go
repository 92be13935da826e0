package picture

import (
	"encoding/binary"
	"errors"
	"image"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
)

// JPEG leaves the rounding of its transform open, and package image/jpeg rounds a few samples in a hundred
// otherwise than libjpeg, from which all reference results come. So sequential files are decoded here.

// plane is one component of a frame.
type plane struct {
	across, down int // blocks in a coding unit
	steps        *[64]int
	dc, ac       *huffman
	previous     int // the last block's mean
	samples      []byte
	stride       int
}

// huffman is a table as the file has it: how many codes each length has, and their symbols in order.
type huffman struct{ counts, symbols []byte }

// jpegReader reads past the end of a slice if the file is corrupt, which decodeJPEG recovers from.
type jpegReader struct {
	data       []byte
	byte, left int // the bits of entropy-coded data that are yet to be read

	steps         [4][64]int
	tables        [2][4]huffman
	planes        []plane
	height, width int
	restart       int // coding units between restart markers, or 0
}

var errOtherJPEG = errors.New("a JPEG that is progressive, lossless, in several scans, or neither grey nor YCbCr in 8 bits")

func decodeJPEG(file []byte, afford func(pixels int)) (m image.Image, err error) {
	r := &jpegReader{data: file[2:len(file):len(file)]}
	if err := guarded(r.headers); err != nil {
		return nil, err
	}
	afford(r.height * r.width)
	if err := guarded(r.scan); err != nil {
		return nil, err
	}
	y, bounds := r.planes[0], image.Rect(0, 0, r.width, r.height)
	if len(r.planes) == 1 {
		return &image.Gray{Pix: y.samples, Stride: y.stride, Rect: bounds}, nil
	}
	ratios := [2][2]image.YCbCrSubsampleRatio{
		{image.YCbCrSubsampleRatio444, image.YCbCrSubsampleRatio440}, {image.YCbCrSubsampleRatio422, image.YCbCrSubsampleRatio420},
	}
	return &image.YCbCr{
		Y: y.samples, Cb: r.planes[1].samples, Cr: r.planes[2].samples, YStride: y.stride, CStride: r.planes[1].stride,
		SubsampleRatio: ratios[y.across-1][y.down-1], Rect: bounds,
	}, nil
}

func guarded(read func() error) (err error) {
	defer func() {
		if recover() != nil {
			err = ErrCorrupt
		}
	}()
	return read()
}

// marker reads the next marker, which begins a byte.
func (r *jpegReader) marker() (code byte) {
	for code, r.left = 0xff, 0; code == 0xff; r.data = r.data[1:] {
		code = r.data[0]
	}
	return code
}

// headers reads the segments up to the entropy-coded data.
func (r *jpegReader) headers() error {
	const frame, extendedFrame, huffmanTables, lastFrame, scan, quantization, restartInterval, adobe = 0xc0, 0xc1, 0xc4, 0xcf, 0xda, 0xdb, 0xdd, 0xee
	word := func(b []byte) int { return int(binary.BigEndian.Uint16(b)) }
	for {
		marker := r.marker()
		end := word(r.data)
		s := r.data[2:end:end]
		switch r.data = r.data[end:]; {
		case marker == quantization:
			for len(s) > 0 {
				steps, size := &r.steps[s[0]&15], 1+int(s[0]>>4)
				for i := range steps {
					steps[i] = portable(s[1:]).bits(8*size*i, 8*size)
				}
				s = s[1+64*size:]
			}
		case marker == huffmanTables:
			for len(s) > 0 {
				end := 17
				for _, count := range s[1:17] {
					end += int(count)
				}
				r.tables[s[0]>>4][s[0]&15], s = huffman{s[1:17], s[17:end]}, s[end:]
			}
		case marker == frame || marker == extendedFrame:
			r.height, r.width, r.planes = word(s[1:]), word(s[3:]), make([]plane, s[5])
			for i := range r.planes {
				p := plane{across: 1, down: 1, steps: &r.steps[s[8+3*i]]}
				if len(r.planes) > 1 {
					p.across, p.down = int(s[7+3*i]>>4), int(s[7+3*i]&15)
				}
				if r.planes[i] = p; s[0] != 8 || s[6] == 'R' || p.across*p.down == 0 || max(p.across, p.down) > 2-min(i, 1) {
					return errOtherJPEG
				}
			}
		case marker > frame && marker <= lastFrame, marker == adobe && len(s) > 11 && s[11] == 0 && len(r.planes) != 1:
			return errOtherJPEG
		case marker == restartInterval:
			r.restart = word(s)
		case marker == scan:
			if r.planes == nil || r.height*r.width > 512*len(r.data) { // a block takes two bits at least
				return ErrCorrupt
			} else if int(s[0]) != len(r.planes) || len(r.planes) != 1 && len(r.planes) != 3 {
				return errOtherJPEG
			}
			for i := range r.planes {
				r.planes[i].dc, r.planes[i].ac = &r.tables[0][s[2+2*i]>>4], &r.tables[1][s[2+2*i]&15]
			}
			return nil
		}
	}
}

func (r *jpegReader) scan() error {
	columns, rows := integer.CeilDiv(r.width, 8*r.planes[0].across), integer.CeilDiv(r.height, 8*r.planes[0].down)
	for i, p := range r.planes {
		r.planes[i].stride, r.planes[i].samples = 8*columns*p.across, make([]byte, 64*columns*rows*p.across*p.down)
	}
	for unit := range rows * columns {
		restarts := r.restart > 0 && unit > 0 && unit%r.restart == 0
		if restarts {
			r.marker()
		}
		for i := range r.planes {
			p := &r.planes[i]
			if restarts {
				p.previous = 0
			}
			for block := range p.across * p.down {
				x, y := unit%columns*p.across+block%p.across, unit/columns*p.down+block/p.across
				r.block(p, p.samples[8*(y*p.stride+x):])
			}
		}
	}
	return nil
}

func (r *jpegReader) bit() int {
	if r.left == 0 {
		if r.byte, r.left, r.data = int(r.data[0]), 8, r.data[1:]; r.byte == 0xff { // a zero follows, lest it be a marker
			r.data = r.data[1:]
		}
	}
	r.left--
	return r.byte >> r.left & 1
}

func (r *jpegReader) symbol(h *huffman) int {
	for length, rank, shorter := 0, 0, 0; ; length++ {
		count := int(h.counts[length])
		if rank = 2*rank + r.bit(); rank < count {
			return int(h.symbols[shorter+rank])
		}
		rank, shorter = rank-count, shorter+count
	}
}

// signed reads a number of so many bits, of which the lower half are the negative ones.
func (r *jpegReader) signed(bits int) (n int) {
	for range bits {
		n = 2*n + r.bit()
	}
	if 2*n < 1<<bits {
		n -= 1<<bits - 1
	}
	return n
}

// zigzag is where the coefficients lie in a block: along each diagonal in turn, down and up.
var zigzag = func() (order []int) {
	for sum := range 15 {
		for i := max(sum-7, 0); i <= min(sum, 7); i++ {
			order = append(order, [2]int{8*(sum-i) + i, 8*i + sum - i}[sum%2])
		}
	}
	return order
}()

func (r *jpegReader) block(p *plane, samples []byte) {
	const sixteenZeros = 0xf0
	var b [64]int
	p.previous += r.signed(r.symbol(p.dc))
	b[0] = p.previous * p.steps[0]
	for k := 1; k < 64; k++ {
		symbol := r.symbol(p.ac)
		if symbol&15 == 0 && symbol != sixteenZeros {
			break
		}
		k += symbol >> 4
		b[zigzag[k]] = r.signed(symbol&15) * p.steps[k]
	}
	for x := range 8 { // the columns keep two more bits for the rows
		inverseDCT(b[x:], 8, cosineBits-2)
	}
	for y := range 8 {
		inverseDCT(b[8*y:], 1, cosineBits+2+3)
		for x, v := range b[8*y:][:8] {
			samples[y*p.stride+x] = byte(min(max(v+128, 0), 255))
		}
	}
}

const cosineBits = 13

// inverseDCT is the transform of Loeffler, Ligtenberg and Moschytz on eight numbers a step apart, in fixed point.
func inverseDCT(v []int, step, shift int) {
	at := func(i int) int { return v[i*step] }
	turned := 4433 * (at(2) + at(6))
	sum, difference, outer, inner := (at(0)+at(4))<<cosineBits, (at(0)-at(4))<<cosineBits, turned+6270*at(2), turned-15137*at(6)
	even := [4]int{sum + outer, difference + inner, difference - inner, sum - outer}
	all := 9633 * (at(1) + at(3) + at(5) + at(7))
	a, b, c, d := -7373*(at(1)+at(7)), -20995*(at(3)+at(5)), all-16069*(at(3)+at(7)), all-3196*(at(1)+at(5))
	odd := [4]int{12299*at(1) + a + d, 25172*at(3) + b + c, 16819*at(5) + b + d, 2446*at(7) + a + c}
	for i, e := range even {
		v[i*step], v[(7-i)*step] = (e+odd[i]+1<<(shift-1))>>shift, (e-odd[i]+1<<(shift-1))>>shift
	}
}
