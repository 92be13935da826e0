package onnxsplit

import (
	"context"
	"fmt"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/partition/sparse"
	"github.com/onnxsplit/onnxsplit/transform"
)

// plan decides and rewrites, on a copy of the graph: the check gets the source as it was.
func (s *splitting) plan(ctx context.Context) (*folder.Contents, error) {
	s.begin("planning")
	request, err := s.request()
	if err != nil {
		return nil, err
	}
	result, err := transform.Split(ctx, request)
	if err != nil {
		return nil, err
	}
	importDecoder(s.source, result.Graph)
	return folder.Lay(s.source.WithGraph(request.Graph), result.Plan, result.Placed, result.Stages), nil
}

func (s *splitting) request() (r partition.Request, err error) {
	if s.Devices < 1 || s.Devices > MaxDevices {
		return r, fmt.Errorf("give the number of devices, from 1 to %d", MaxDevices)
	}
	r = partition.Request{Graph: s.source.Graph.Clone(), Devices: s.Devices}
	if r.Passes, err = partition.ParsePasses(s.Passes); err != nil {
		return r, err
	}
	r.Opset, r.SortGroups, r.MustLower = s.source.Opset(""), s.CTCSortGroups, s.CTCDecode != nil
	if r.Sparse, err = sparse.ParseOptions(s.Block, s.MemoryCycleRatio); err != nil {
		return r, err
	}
	r.Graph.LiftConstants()
	r.Graph.Prune()
	if r.Facts, err = ops.Infer(r.Graph, nil); err != nil {
		return r, err
	}
	var first Feed
	if len(s.feeds) > 0 {
		first = s.feeds[0]
	}
	sizes, _, err := compare.Sizes(r.Graph, s.Dims, s.Shapes, first)
	if err != nil {
		return r, err
	}
	r.Sized, err = ops.Infer(r.Graph, sizes)
	return r, err
}
