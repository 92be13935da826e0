package program

import "slices"

// runOrder returns the steps of a stage in the order in which ONNX Runtime runs their nodes. That is not
// the order of the file: it goes depth first from the results, the latest operand first, and so may hold
// other values at once than the file suggests. With mirrored it takes the earliest operand first.
// position gives the place in steps of a buffer's maker, or -1.
func runOrder(steps []*Step, mirrored bool, position func(*Buffer) int) []*Step {
	isRead := make([]bool, len(steps))
	for _, s := range steps {
		for b := range s.reads {
			if at := position(b); at >= 0 {
				isRead[at] = true
			}
		}
	}
	var stack []int // a step to enter, or the complement of one to leave
	for at, read := range isRead {
		if !read {
			stack = append(stack, at)
		}
	}
	if mirrored {
		slices.Reverse(stack)
	}
	order, entered := make([]*Step, 0, len(steps)), make([]bool, len(steps))
	for len(stack) > 0 {
		at := stack[len(stack)-1]
		if stack = stack[:len(stack)-1]; at < 0 {
			order = append(order, steps[^at])
			continue
		}
		if entered[at] {
			continue
		}
		entered[at], stack = true, append(stack, ^at)
		below := len(stack)
		for b := range steps[at].reads {
			if from := position(b); from >= 0 && !entered[from] {
				stack = append(stack, from)
			}
		}
		if slices.Sort(stack[below:]); mirrored {
			slices.Reverse(stack[below:])
		}
	}
	return order
}
