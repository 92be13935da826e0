package ctc

import "slices"

// trie gives each label one number, so that equal labels are found without comparing them. The empty
// label is 0, which as a child or a sibling means none.
type trie []label

type label struct {
	parent, child, sibling int
	symbol                 int32 // the last; the blank for the empty label
	beam                   int32 // that holds the label now, or noBeam
}

const noBeam = -1

// find returns the label that is parent and then symbol, or 0 if no beam ever held it.
func (t trie) find(parent int, symbol int32) int {
	at := t[parent].child
	for at != 0 && t[at].symbol != symbol {
		at = t[at].sibling
	}
	return at
}

// extend is find, but adds the label if it is new.
func (t *trie) extend(parent int, symbol int32) int {
	at := t.find(parent, symbol)
	if at == 0 {
		at = len(*t)
		*t = append(*t, label{parent: parent, sibling: (*t)[parent].child, symbol: symbol})
		(*t)[parent].child = at
	}
	return at
}

// spell writes a label's symbols, and returns their number.
func (t trie) spell(dst []uint32, at int) (length int) {
	for ; at != 0; at, length = t[at].parent, length+1 {
		dst[length] = uint32(t[at].symbol)
	}
	slices.Reverse(dst[:length])
	return length
}
