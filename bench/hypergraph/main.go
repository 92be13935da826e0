// Command hypergraph partitions the hypergraphs of generated block masks, and
// prints each with its partition and time as a line of JSON. It measures no
// cut: compare.py reads the lines, runs Mt-KaHyPar, and judges both.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"os"
	"time"

	"github.com/onnxsplit/onnxsplit/partition/blocks"
	"github.com/onnxsplit/onnxsplit/partition/hypergraph"
)

const (
	imbalance = 0.03
	blockSize = 32
)

var (
	size    = flag.Int("size", 128, "blocks along each side of a mask")
	seed    = flag.Uint64("seed", 1, "seed of the masks")
	threads = flag.Int("threads", 2, "threads to partition with")
	only    = flag.String("mask", "", "run only this family of masks")
)

// record is one line of output.
type record struct {
	Mask, Model    string
	Parts, Threads int
	Imbalance      float64
	Graph          hypergraph.Graph
	Part           []int
	Seconds        float64
	// Where the nodes are single muls: the units that Plan and the strip method give them.
	Plan, Strip []int
}

func main() {
	flag.Parse()
	out := json.NewEncoder(os.Stdout)
	for _, f := range families {
		if *only != "" && *only != f.name {
			continue
		}
		mask := f.mask(*size, *seed)
		for _, model := range []string{"runs", "muls", "attention"} {
			for _, parts := range []int{4, 16, 64} {
				r := record{Mask: f.name, Model: model, Parts: parts, Threads: *threads, Imbalance: imbalance}
				if err := r.measure(mask); err != nil {
					log.Fatal(err)
				}
				if err := out.Encode(r); err != nil {
					log.Fatal(err)
				}
			}
		}
	}
}

// measure fills in the hypergraph of a mask, and how it is partitioned.
func (r *record) measure(mask []bool) (err error) {
	side := *size * blockSize
	p := blocks.Product{M: 128, K: side, N: side, BlockM: blockSize, BlockK: blockSize, BlockN: blockSize, Mask: mask}
	columns := presentColumns(mask)
	runLength := len(columns) / r.Parts / 2
	switch r.Model {
	case "muls":
		runLength = 1
	case "attention":
		p.Kind, p.M, p.K = blocks.SparseResult, side, 2*blockSize
	}
	if r.Graph, err = blocks.Hypergraph(p, runLength, blocks.DefaultMemoryCycleRatio); err != nil {
		return err
	}
	start := time.Now()
	result, err := hypergraph.Partition(context.Background(), r.Graph, hypergraph.Options{Parts: r.Parts, Imbalance: imbalance, Threads: *threads})
	r.Part, r.Seconds = result.Part, time.Since(start).Seconds()
	if err != nil || r.Model != "muls" {
		return err
	}
	r.Strip = strips(columns, r.Parts)
	r.Plan, err = plan(p, r.Parts)
	return err
}

// presentColumns returns the column of each present block, column by column.
func presentColumns(mask []bool) (columns []int) {
	n := *size
	for j := range n {
		for k := range n {
			if mask[k*n+j] {
				columns = append(columns, j)
			}
		}
	}
	return columns
}

// strips gives each unit consecutive whole columns of about equal block count.
func strips(columns []int, units int) []int {
	unitOf := make([]int, len(columns))
	for first, end := 0, 0; first < len(columns); first = end {
		for end < len(columns) && columns[end] == columns[first] {
			end++
		}
		for u := first; u < end; u++ {
			unitOf[u] = (first + end) / 2 * units / len(columns)
		}
	}
	return unitOf
}

// plan returns the unit that blocks.Plan gives each present block, column by column.
func plan(p blocks.Product, units int) (unitOf []int, err error) {
	layout, err := blocks.Plan(context.Background(), p, blocks.Options{Units: units, MemoryCycleRatio: blocks.DefaultMemoryCycleRatio, Threads: *threads})
	for _, sum := range layout.Sums {
		byRow := map[int]int{}
		for _, run := range sum.Runs {
			for _, k := range run.K {
				byRow[k] = run.Unit
			}
		}
		for k := range *size {
			if unit, ok := byRow[k]; ok {
				unitOf = append(unitOf, unit)
			}
		}
	}
	return unitOf, err
}
