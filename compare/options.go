package compare

// Options adjust a comparison. The zero value generates inputs, and allows rounding only.
type Options struct {
	// Feeds are the input sets to run. Without any, Samples sets are generated from Seed.
	Feeds   []Feed
	Samples int
	Seed    uint64

	// Dims and Shapes fix the sizes of the first generated set, by the name of a dimension or of an
	// input. Ranges bound generated values, by input.
	Dims   map[string]int
	Shapes map[string][]int
	Ranges map[string]Range

	// Split says that b is a rewrite of a. Values of one name must then be equal, any region that
	// differs makes the graphs different, and an operator that the runtime lacks leaves the verdict to
	// a check by parts.
	Split bool

	// ExtraOutputs lets b have outputs that a lacks, and inputs that only those read. They are not
	// checked.
	ExtraOutputs bool

	// Map gives b's name for inputs and outputs of a.
	Map map[string]string

	// Tolerances replace the allowance for rounding, by output; that of "" serves all the others.
	// Exact asks for equal bits instead.
	Tolerances map[string]Tolerance
	Exact      bool

	Threads int // 0 means one for each processor
}

// Range is the values from Lo to Hi, both included.
type Range struct{ Lo, Hi float64 }
