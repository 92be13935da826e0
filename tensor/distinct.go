package tensor

// Distinct keeps one of each set of identical weights. It maps fingerprints to those that it has kept.
type Distinct map[string][]*Weight

// Of returns the first weight that it was given with the type, the shape and the bits of w.
func (d Distinct) Of(w *Weight) *Weight {
	key := w.Fingerprint()
	for _, known := range d[key] {
		if known.Identical(w) {
			return known
		}
	}
	d[key] = append(d[key], w)
	return w
}
