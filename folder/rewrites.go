package folder

// Rewrite is a set of the source's nodes that were cut together.
type Rewrite struct {
	Pass  string    `json:"pass"`
	Nodes []CutNode `json:"nodes"`
	Parts []Part    `json:"parts"`

	// Exchanges is at how many places tiles renew their halos. Between those they recompute them.
	Exchanges int `json:"halo_exchanges,omitempty"`
}

// IsTiling reports whether the rewrite cuts activations, and not weights. Each of its Parts is then a tile.
func (r Rewrite) IsTiling() bool {
	return r.Pass == "split-batch" || r.Pass == "split-sequence" || r.Pass == "split-space"
}

// CutNode is a node of the source, and the loop of it that was cut.
type CutNode struct {
	Name     string `json:"name"`
	Operator string `json:"operator"`
	Along    string `json:"along"`
}

// Part is a device's share of a rewrite, in equal steps of its loop.
type Part struct {
	Device int `json:"device"`
	Steps  int `json:"steps"`
}

// Declined is an operator that a pass is for, and why it stays whole.
type Declined struct {
	Pass     string `json:"pass"`
	Node     string `json:"node"`
	Operator string `json:"operator"`
	Reason   string `json:"reason"`
}

// Shard is a piece of a weight of the source: from Start up to End in each of Runs equal runs of an
// axis. Runs is more than 1 for a fused weight, as of Q, K and V. If those differ in length, there
// is a Shard for each, and all have one Name.
type Shard struct {
	Weight string `json:"weight"`
	Name   string `json:"name"`
	Device int    `json:"device"`
	Axis   int    `json:"axis"`
	Runs   int    `json:"runs"`
	Start  int    `json:"start"`
	End    int    `json:"end"`
	Bytes  int    `json:"bytes"`
}

// Reduction records how one set of partial results is combined, with the estimated cycles of both ways
// to finish.
type Reduction struct {
	Value    string `json:"value"`
	Operator string `json:"operator"`
	Partials int    `json:"partials"`
	Device   int    `json:"device"`

	Method            string `json:"method"`
	DestinationCycles int    `json:"at_destination_cycles"`
	BalancedCycles    int    `json:"balanced_cycles"`
}

// Decoder is a CTC beam search of the source, and how it is carried out.
type Decoder struct {
	Node    string `json:"node"`
	Lowered bool   `json:"lowered"`
	Plan    Search `json:"plan"`
}

// Search says how many units of a device take part in each phase of a beam search's step.
type Search struct {
	Batch   int `json:"batch"`
	Classes int `json:"classes"`
	Width   int `json:"beam_width"`

	Units         int `json:"units"`
	Partitions    int `json:"batch_partitions"`
	Extend        int `json:"extend_units"`
	ExtendWorkers int `json:"extend_workers"`
	Beam          int `json:"beam_units"`

	Sort     []SortRound `json:"sort"`
	PerEntry int         `json:"units_per_entry"`
}

// SortRound cuts its candidates into groups, and keeps a beam's width of each.
type SortRound struct {
	Candidates int `json:"candidates"`
	Groups     int `json:"groups"`
	Size       int `json:"group_size"`
	PerUnit    int `json:"groups_per_unit"`
	Rank       int `json:"rank_units"`
	Reduce     int `json:"reduce_units"`
}
