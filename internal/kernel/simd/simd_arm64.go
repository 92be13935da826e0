package simd

// Every arm64 processor has NEON. Its vectors and panels are as wide as those of Portable, which
// supplies the routines that have no assembly.
func accelerated() []Set {
	s := Portable
	s.Name = "neon"
	s.useNEON()
	for i := range s.PackingTiles {
		widest := &s.Tiles[(i+1)*s.TileVectors-1]
		s.PackingTiles[i], *widest = packing(*widest), repeating(*widest)
	}
	return []Set{s}
}
