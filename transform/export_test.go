package transform

// Tests carry out plans of their own, which Split has no place for.
var (
	Rewrite       = rewrite
	CutIntoStages = (*Placed).cutIntoStages
)
