package ops

// Registered returns the name of every operator as a model's text spells it, and its first opset.
func Registered() map[string]int {
	since := map[string]int{}
	for id, record := range table {
		if id.domain == "" {
			since[id.name] = record.since
		} else {
			since[id.domain+"."+id.name] = record.since
		}
	}
	return since
}
