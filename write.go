package onnxsplit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/report"
	"github.com/onnxsplit/onnxsplit/ir"
)

// write fills the draft, checks it, and only then puts it in the place of the folder.
func (s *splitting) write(ctx context.Context, what subject, contents *folder.Contents, draft *folder.Draft) (err error) {
	m := contents.Manifest
	if s.NoVerify {
		err = s.fill(ctx, contents, draft, nil)
	} else {
		err = s.fillAndCheck(ctx, what, contents, draft)
	}
	if err != nil {
		return err
	}
	s.progress(PhaseFinishing, 0, 0)
	written := cmp.Or(m.Write(draft.Dir), report.WriteFolder(draft.Dir, m))
	if err := cmp.Or(ctx.Err(), cmp.Or(each(what.sources(), changed)...), draft.Explain(written)); err != nil {
		return err
	}
	return draft.Commit()
}

func (s *splitting) fill(ctx context.Context, contents *folder.Contents, draft *folder.Draft, opens func()) error {
	return draft.Explain(contents.Write(ctx, draft.Dir, func(done, total int) { s.progress("writing", done, total) }, opens))
}

// fillAndCheck starts the check as soon as the draft opens, while the rest of it is filled. The first to fail ends the other.
func (s *splitting) fillAndCheck(ctx context.Context, what subject, contents *folder.Contents, draft *folder.Draft) error {
	ctx, stop := context.WithCancelCause(ctx)
	var filler sync.WaitGroup
	defer filler.Wait() // a panic must not close the source under it
	defer stop(nil)
	opened := make(chan struct{})
	filler.Go(func() {
		if err := cmp.Or(s.fill(ctx, contents, draft, func() { close(opened) }), draft.Explain(contents.Confirm(draft.Dir))); err != nil {
			stop(err)
		} else {
			s.progress("checking", 0, 0)
		}
	})
	select {
	case <-opened:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	m := contents.Manifest
	checked, err := what.check(ctx, contents, draft.Dir, m)
	if err = cmp.Or(err, refusal(checked)); err != nil {
		stop(err)
	}
	filler.Wait()
	if err = context.Cause(ctx); err == nil || errors.Is(err, ErrDifferent) || errors.Is(err, ErrUndecided) {
		m.Check = checked
		return err
	}
	for _, part := range m.Parts { // no verdict holds for files that were not finished
		part.Check = nil
	}
	return err
}

// refusal returns the error for a verdict other than "equal". r may be nil.
func refusal(r *compare.Report) error {
	switch {
	case r == nil || r.Verdict == compare.Equal:
		return nil
	case r.Verdict == compare.Different:
		return fmt.Errorf("%w: %s", ErrDifferent, r.Summary)
	}
	return fmt.Errorf("%w: %s", ErrUndecided, r.Summary)
}

// check reads the written files back, so that it covers the writer too.
func (s *splitting) check(ctx context.Context, contents *folder.Contents, dir string, m *folder.Manifest) (*compare.Report, error) {
	written, err := asOpened(contents.Open(dir, m))
	if err != nil {
		return nil, err
	}
	defer written.Close()
	options := compare.Options{Feeds: s.feeds, Dims: s.asked[0].Dims, Shapes: s.asked[0].Shapes}
	return written.judge(func(form *ir.Model) (*compare.Report, error) {
		return compare.Split(ctx, s.source.Graph, form.Graph, options)
	})
}
