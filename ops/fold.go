package ops

import "github.com/onnxsplit/onnxsplit/ir"

// Fold says where the rows of a cut lie in a value. Its Axis is Outer runs of Rows rows, each of Inner positions, which
// has no constant factor.
// A Reshape makes those more than 1: it folds the height in with the channels before it, or the width after it.
type Fold struct {
	Axis               int
	Outer, Rows, Inner ir.Dim
}

// Plain returns the fold of an axis that is nothing but rows.
func Plain(axis int, rows ir.Dim) Fold { return Fold{axis, ir.Const(1), rows, ir.Const(1)} }

// IsPlain reports whether the axis is nothing but rows.
func (f Fold) IsPlain() bool { return f == Plain(f.Axis, f.Rows) }

// Interleaved reports whether a stretch of rows is more than one stretch of the axis.
func (f Fold) Interleaved() bool { return f.Outer != ir.Const(1) }

// Length returns that of the axis.
func (f Fold) Length() ir.Dim { return f.Outer.Mul(f.Rows).Mul(f.Inner) }

// Regrouped returns where the rows lie when the same elements have another shape. They may become several, or several
// may become one, as the Window says. ok is false if no axis has them.
func (f Fold) Regrouped(from, to ir.Shape) (_ Fold, _ Window, ok bool) {
	before, after, one := from[:f.Axis].Count().Mul(f.Outer), from[f.Axis+1:].Count().Mul(f.Inner), ir.Const(1)
	for axis := len(to) - 1; axis >= 0; axis-- {
		outer, rest := exactly(before, to[:axis].Count()), to[axis+1:].Count()
		if outer == ir.Unknown || to[axis] == one {
			continue
		}
		found, w := Fold{axis, outer, f.Rows, exactly(after, rest)}, Window{Up: 1, Down: 1}
		if found.Inner == ir.Unknown { // the later axes take in several rows, as the windows of a picture do
			if w.Down, ok = exactly(rest, after).Int(); !ok {
				break
			}
			found.Rows, found.Inner, w.After = exactly(to[axis], outer), one, w.Down-1
		} else {
			w.Up, found.Inner = found.Inner.Factored()
			found.Rows = f.Rows.Times(w.Up)
		}
		return found, w, w.Up > 0 && w.Down > 0 && found.Length().Same(to[axis])
	}
	return f, Window{}, false
}

// exactly returns d / e, or Unknown if something remains or either is 0.
func exactly(d, e ir.Dim) ir.Dim {
	if quotient := d.Div(e); d != ir.Const(0) && quotient.Mul(e).Same(d) {
		return quotient
	}
	return ir.Unknown
}
