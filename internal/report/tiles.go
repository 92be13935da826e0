package report

import (
	"fmt"

	"github.com/onnxsplit/onnxsplit/folder"
)

// Tiles says in a phrase how some rewrites of one pass cut activations. It is "" if they cut weights.
func Tiles(rewrites []folder.Rewrite) string {
	var tiles, turns, exchanges int
	for _, r := range rewrites {
		if !r.IsTiling() {
			return ""
		}
		onDevice := map[int]int{}
		for _, part := range r.Parts {
			onDevice[part.Device]++
			turns = max(turns, onDevice[part.Device])
		}
		tiles, exchanges = max(tiles, len(r.Parts)), exchanges+r.Exchanges
	}
	text := plural(tiles, "tile")
	if len(rewrites) > 1 {
		text = "up to " + text
	}
	if turns > 1 {
		text += fmt.Sprintf(", %d in turn on a device", turns)
	}
	if exchanges > 0 {
		text += ", with " + plural(exchanges, "halo exchange")
	}
	return text
}
